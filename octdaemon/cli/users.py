from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import ConfigOption, DataDirOption, audit_name, load_settings

if TYPE_CHECKING:
    from octdaemon.store.database import Transaction

app = typer.Typer(no_args_is_help=True, help="Manage who may log in to the worklist.")

Name = Annotated[str, typer.Argument(help="What the person logs in as.")]


@app.command("list")
def list_users(data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Show each user's role and state."""
    from octdaemon.store.reading import users

    with _changing(data_dir, config) as (tx, _):
        everyone = users.everyone(tx)
    if not everyone:
        print("There are no users. Add one with `octdaemon users add NAME --admin`.")
    for user in everyone:
        print(f"{user.name:24} {user.role:8} {user.standing}")


@app.command()
def add(
    name: Name,
    admin: Annotated[bool, typer.Option("--admin", help="Let them operate, export and manage users too.")] = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Add a reader. It prints the link with which they choose a password."""
    from octdaemon.service import accounts
    from octdaemon.store.reading.users import Role

    with _changing(data_dir, config) as (tx, url):
        link = accounts.invite(tx, name, Role.ADMIN if admin else Role.READER, url, by=audit_name())
    print(accounts.link_advice(link))


@app.command()
def reset(name: Name, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Let a locked-out user back in. It ends their password, logins and tokens, and prints a link for a new one."""
    from octdaemon.service import accounts

    with _changing(data_dir, config) as (tx, url):
        link = accounts.reset(tx, name, url, by=audit_name())
    print(accounts.link_advice(link))


@app.command()
def disable(name: Name, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Shut a user out at once. Their readings stay, and `reset` lets them in again."""
    from octdaemon.service import accounts

    with _changing(data_dir, config) as (tx, _):
        accounts.disable(tx, name, by=audit_name())
    print(f"Disabled {name}.")


@contextmanager
def _changing(data_dir: Path | None, config: Path | None) -> Iterator[tuple["Transaction", str]]:
    from octdaemon.service.data_dir import existing_database

    settings = load_settings(config, data_dir=data_dir)
    with existing_database(settings) as database, database.write() as tx:
        yield tx, settings.worklist_url if settings.http_port or settings.http_url else "http://HOST:PORT"
