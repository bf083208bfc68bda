// What every page does: keys, questions before a grave button, and keeping itself up to date.

const POLL_SECONDS = 3;
const THROTTLED_TIMER_MS = 60_000; // a background tab may run its timers only once a minute

export function hasModifier(event) {
  return event.ctrlKey || event.metaKey || event.altKey || event.isComposing;
}

export function isTyping(event) {
  const isText = document.activeElement.matches("input:not([type=radio], [type=range], [type=checkbox]), select");
  return isText || hasModifier(event);
}

// The page is emptied first, as the navigation may fail or be slow.
function leavePage(url) {
  document.body.replaceChildren();
  location.replace(url);
}

const goToLogin = () => leavePage(`/login?then=${location.pathname}`);

// A login that has ended takes the patient's data off the screen.
export async function ask(address, headers = {}, options = {}) {
  const response = await fetch(address, {
    headers: { Accept: "text/plain", ...headers },
    signal: AbortSignal.timeout(90_000),
    ...options,
  });
  if (response.status === 401) options.method === "POST" ? leavePage("/login?lost=true") : goToLogin();
  return response;
}

const failingPolls = new Set();

function setPollFailing(address, isFailing) {
  isFailing ? failingPolls.add(address) : failingPolls.delete(address);
  document.querySelector("#offline")?.toggleAttribute("hidden", failingPolls.size === 0);
}

export function poll(address, seconds, take) {
  async function once() {
    if (!document.body.hasChildNodes()) return; // leavePage has run
    const slow = setTimeout(setPollFailing, 10_000, address, true);
    try {
      const response = await ask(address, { Poll: "1" });
      if (response.ok) take(await response.text());
      setPollFailing(address, !response.ok);
    } catch {
      setPollFailing(address, true);
    }
    clearTimeout(slow);
    setTimeout(once, 1000 * seconds);
  }
  setTimeout(once, 1000 * seconds);
}

// Another tab may log out or log in, and the timeout also applies while the daemon is unreachable.
function watchSession({ user, logoutSeconds }) {
  let confirmedAt = Date.now();
  poll("/session", POLL_SECONDS, (text) => {
    const session = JSON.parse(text);
    if (session.user !== user) return leavePage("/");
    confirmedAt = Date.now();
    for (const input of document.querySelectorAll("[name=csrf]")) input.value = session.csrf;
  });
  const timer = setInterval(() => {
    if (Date.now() - confirmedAt < 1000 * logoutSeconds + THROTTLED_TIMER_MS) return;
    clearInterval(timer);
    goToLogin();
  }, 1000 * POLL_SECONDS);
}

function replaceLiveParts(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement.id;
  for (const part of document.querySelectorAll("[data-live]")) {
    const anew = fresh.getElementById(part.id);
    if (anew && !anew.isEqualNode(part)) part.replaceWith(anew);
  }
  if (focused && document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
}

function moveInList(step) {
  const links = [...document.querySelectorAll(".list a")];
  links[Math.max(0, links.indexOf(document.activeElement) + step)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") event.target.blur();
  if (isTyping(event)) return;
  const key = event.key.toLowerCase();
  if (key === "j" || key === "k") moveInList(key === "j" ? 1 : -1);
  const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  if (control && !event.repeat) {
    event.preventDefault();
    control.matches("input") ? control.focus() : control.click();
  }
});

document.addEventListener("click", (event) => {
  const question = event.target.closest("[data-ask]")?.dataset.ask;
  if (question && !confirm(question)) event.preventDefault();
});

// A second submission would be rejected as a duplicate, and its response would replace the one with the secret.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.form?.elements.submission_id) event.preventDefault();
});

// This makes a reload a GET of the page, and not a second POST.
if (document.querySelector("#secret")) history.replaceState(null, "", document.querySelector("#secret").dataset.page);

if (document.body.dataset.user) watchSession(document.body.dataset);

// A page that the Back button brings out of memory may be long out of date.
addEventListener("pageshow", (event) => event.persisted && location.reload());

const live = document.querySelector("[data-live]");
if (live) poll(location.href, live.dataset.seconds ?? POLL_SECONDS, replaceLiveParts);

const link = document.querySelector("#link-secret");
if (link && location.hash) {
  link.control.value = location.hash.slice(1);
  link.hidden = true;
  history.replaceState(null, "", location.pathname);
}
