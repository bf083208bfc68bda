import asyncio
import re
import ssl

import httpx2
import pytest
from starlette.responses import PlainTextResponse

from octdaemon.domain.errors import ConfigError
from octdaemon.service import accounts
from octdaemon.settings import Settings
from octdaemon.store.reading import passes, tables, users
from octdaemon.web.guard import Guard
from octdaemon.web.pages import account, admin, study, worklist
from tests.support.certificates import Authority
from tests.support.daemon import command
from tests.support.web import PASSWORD, serving

NEW = {"password": "another four words here", "again": "another four words here"}
TOKEN = "a token of sixteen characters"


def calls(*pages):
    return [
        (method, re.sub(r"{\w+}", "1", r.path)) for page in pages for r in page.routes.routes for method in r.methods
    ]


def secret_in(text):
    return re.findall(r"/welcome#([\w-]+)", text)[-1]


def is_in(visitor):
    return visitor.get("/").url.path == "/"


def test_no_page_or_call_answers_without_a_login_or_beyond_a_role(web):
    stranger, reader = web.stranger(), web.logged_in()

    def ask(visitor, method, path):
        return visitor.get(path) if method == "GET" else visitor.submit(path)

    assert {ask(stranger, *call).url.path for call in calls(worklist, study, account, admin)} == {"/login"}
    assert {ask(reader, *call).status_code for call in calls(admin)} == {403}
    as_reader = web.with_token()
    for path, methods in as_reader.get("/openapi.json").json()["paths"].items():
        for method, call in methods.items():
            address = re.sub(r"{\w+}", "1", path)
            assert reader.request(method, f"/api/v1{address}").status_code == 401  # a cookie is no token
            assert (as_reader.request(method, address).status_code == 403) == ("administration" in call["tags"])
    assert stranger.get("/api/v1/openapi.json").status_code == 401


def test_the_first_link_is_logged_at_each_start_until_it_is_used_and_no_secret_is_stored(tmp_path, caplog):
    with serving(tmp_path):
        lost = secret_in(caplog.text)
    with serving(tmp_path) as web:
        visitor, secret = web.stranger(), secret_in(caplog.text)
        assert visitor.log_in("admin", "").status_code == 401
        assert "too easy" in visitor.submit("/welcome", secret=secret, password="short", again="short").text
        assert "differ" in visitor.submit("/welcome", secret=secret, **NEW | {"again": "typo"}).text
        assert "You log in as <strong>admin" in visitor.submit("/welcome", secret=secret, **NEW).text
        assert [web.stranger().submit("/welcome", secret=each, **NEW).status_code for each in (secret, lost)] == [
            401,
            401,
        ]
        token = re.search(r'id="secret">(.+?)<', visitor.submit("/account/tokens", label="RIS").text)[1]
        with web.database.read() as tx:
            assert accounts.first_link(tx, web.url) is None
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("*.sqlite*"))
        secrets = (secret, token, NEW["password"], *visitor.cookies.values())
        assert [each for each in secrets if each.encode() in stored] == []


def test_guessing_is_throttled_and_the_command_line_lets_an_admin_back_in(web, monkeypatch):
    monkeypatch.setattr(users, "MAX_TRIES_OF_NAME_FROM_ADDRESS", 2)
    before, visitor = web.logged_in("admin", "admin"), web.stranger()
    assert [visitor.log_in("admin", each).status_code for each in ("wrong", "wrong too", PASSWORD)] == [401, 401, 429]
    assert before.get("/audit").text.count("failed to log in") == 2
    link = command("users", "reset", "Admin", "--data-dir", web.settings.data_dir).stdout
    assert not is_in(before)
    visitor.submit("/welcome", secret=secret_in(link), **NEW)
    assert web.stranger().log_in(" ADMIN", NEW["password"], "/login?then=/users").url.path == "/users"


def test_tries_are_limited_by_name_and_by_address_and_then_forgotten(web):
    with web.database.write() as tx:
        assert sum(users.may_try(tx, "name", "here") for _ in range(9)) == 5
        assert sum(users.may_try(tx, "name", f"address {number}") for number in range(30)) == 20
        assert sum(users.may_try(tx, f"name {number}", "there") for number in range(110)) == 100
        tx.execute(tables.login_attempts.update().values(at=tx.now - users.THROTTLE_SECONDS))
        assert users.may_try(tx, "name", "here")


def test_a_form_from_elsewhere_does_nothing(web):
    reader, other = web.logged_in(), web.logged_in("other")
    own, theirs = reader.form_token(), other.form_token()
    for fields, headers in (({}, {}), ({"csrf": theirs}, {}), ({"csrf": own}, {"Sec-Fetch-Site": "same-site"})):
        assert reader.post("/logout", data=fields, headers=headers).status_code == 403
    forged = web.stranger().post("/login", data={"name": "reader", "password": PASSWORD})
    assert (forged.status_code, "set-cookie" in forged.headers, is_in(reader)) == (403, False, True)
    assert web.stranger().log_in("reader", path="/login?then=//example.org").url == f"{web.url}/"
    assert reader.submit("/search", text="x" * 70_000).status_code == 413
    reader.submit("/logout")
    assert not is_in(reader)


def test_a_login_ends_when_idle_though_its_page_keeps_updating(web):
    reader = web.logged_in()

    def pass_minutes(count):
        with web.database.write() as tx:
            tx.execute(tables.passes.update().values(used_at=tables.passes.c.used_at - 60 * count))

    pass_minutes(20)
    assert is_in(reader)
    pass_minutes(20)
    assert reader.get("/", headers={"Poll": "1"}).url.path == "/"
    pass_minutes(20)
    assert "NOT saved" in reader.submit("/studies/1").text


def test_an_admin_manages_users_and_cannot_lock_themselves_out(web):
    boss, newcomer = web.logged_in("boss", "admin"), web.stranger()
    newcomer.submit("/welcome", secret=secret_in(boss.submit("/users", deed="add", name="New").text), **NEW)
    assert [boss.submit("/users", deed="add", name=name).status_code for name in ("new", "a b")] == [400, 400]
    assert newcomer.get("/users").status_code == 403
    boss.submit("/users", deed="role", name="new", role="admin")
    assert newcomer.get("/users").status_code == 200
    assert [boss.submit("/users", deed=deed, name="boss").status_code for deed in ("disable", "role")] == [400, 400]
    token = web.with_token("new")
    boss.submit("/users", deed="disable", name="new")
    assert (is_in(newcomer), token.get("/studies").status_code, newcomer.log_in("new").status_code) == (False, 401, 401)
    assert re.search(r"new +admin +disabled", command("users", "list", "--data-dir", web.settings.data_dir).stdout)


def test_a_new_password_ends_other_logins_and_a_revoked_or_old_token_is_refused(web):
    here, elsewhere, revoked, old = web.logged_in(), web.logged_in(), web.with_token(), web.with_token()
    assert here.submit("/account/password", old="wrong", **NEW).status_code == 401
    cookie = here.submit("/account/password", old=PASSWORD, **NEW).history[0].cookies
    here = web.stranger(cookies=cookie)
    assert (is_in(here), is_in(elsewhere)) == (True, False)
    first, _ = re.findall(r"/account/tokens/\d+/revoke", here.get("/account").text)
    web.logged_in("other").submit(first)
    assert revoked.get("/studies").status_code == 200
    here.submit(first)
    assert (revoked.get("/studies").status_code, old.get("/studies").status_code) == (401, 200)
    with web.database.write() as tx:
        tx.execute(tables.passes.update().where(tables.passes.c.kind == passes.Kind.TOKEN).values(expires_at=tx.now))
    assert old.get("/studies").status_code == 401


def test_with_a_certificate_it_speaks_https_and_its_cookie_never_travels_in_the_clear(tmp_path):
    certificate, key = (authority := Authority(tmp_path)).issue("web")
    with serving(tmp_path, http_certificate=certificate, http_key=key) as web:
        web.add_user("reader")
        context = ssl.create_default_context(cafile=authority.certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as a browser, which accepts a CA without keyUsage
        visitor = web.stranger(verify=context)
        answer = visitor.log_in("reader")
        assert re.match(r"__Host-.*HttpOnly.*Secure", answer.history[0].headers["set-cookie"])
        assert (answer.url.path, answer.headers["Cache-Control"]) == ("/", "no-store")
        with pytest.raises(httpx2.TransportError):
            visitor.get(web.url.replace("https", "http"))


def test_another_machine_is_not_served_in_the_clear():
    async def status(**settings):
        guarded = Guard(PlainTextResponse("page"), Settings(http_port=1, http_token=TOKEN, **settings))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guarded, client=("192.0.2.1", 1))) as client:
            return (await client.get("http://localhost/")).status_code

    assert (asyncio.run(status()), asyncio.run(status(http_url="https://oct.example.org"))) == (403, 200)
    with pytest.raises(ConfigError, match="anyone could store"):
        Settings(http_port=1, http_url="https://oct.example.org")
