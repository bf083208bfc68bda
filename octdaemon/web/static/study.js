// The study page: sets up the reading form, and submits it without leaving the page, so that a failure loses no input.

import { activateEye, getEyes, getScans, getShownScan, getVerdict, revealEye, selectScan } from "./eyes.js";
import { ask, poll } from "./page.js";
import { bindReadingKeys } from "./reading-keys.js";
import { SaveGuard } from "./save-guard.js";
import { bindScanControls, drawScan } from "./scan-viewer.js";

const STATE_POLL_SECONDS = 3;

let form, guard, initialInput;
let isSubmitting = false;

const serializeInput = () => JSON.stringify([...new FormData(form)].filter(([name]) => name !== "csrf"));

function hasUnsavedInput() {
  return form.isConnected && (form.closest("[data-has-draft]") !== null || serializeInput() !== initialInput);
}

function showStatus(message) {
  const status = form.querySelector("#save-status");
  [status.textContent, status.hidden] = [message, !message];
}

function updateSaveLabel() {
  const label = form.querySelector("#save span");
  const hasOverride = form.querySelector("[data-confirms]:not(:checked)");
  if (label && getEyes().length) label.textContent = hasOverride ? "Save override" : "Confirm";
}

function setSubmitting(value) {
  isSubmitting = value;
  form.inert = value; // an edit made now would be neither sent nor kept
  guard.setSubmitting(value);
}

// The response is the URL of the next study, or this study's current page with the input filled in.
async function submitForm(url) {
  if (isSubmitting) return;
  setSubmitting(true);
  showStatus("");
  try {
    const response = await ask(url, {}, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const text = await response.text();
    const study = new DOMParser().parseFromString(text, "text/html").querySelector("#study");
    const isFromDaemon = response.headers.get("Content-Type")?.startsWith("text/plain");
    if (isFromDaemon && response.ok) {
      removeEventListener("beforeunload", confirmLeaving);
      return location.assign(text);
    }
    if (!isFromDaemon && study) {
      document.querySelector("#study").replaceWith(study);
      scrollTo(0, 0);
      return setUpForm();
    }
    showStatus(`Not saved: ${isFromDaemon ? text : `HTTP ${response.status}.`} Your input is kept.`);
  } catch {
    showStatus("The daemon did not confirm the save. Your input is kept: save again when the connection is back.");
  }
  setSubmitting(false);
}

function refreshForm() {
  submitForm(`${location.pathname}/refresh${location.search}`);
}

function saveReading() {
  if (isSubmitting || !form.isConnected) return;
  if (!form.querySelector("#save")) return refreshForm(); // it was being screened, which may have finished
  const obstacle = guard.checkSave();
  obstacle ? showStatus(`Not saved: ${obstacle}`) : submitForm(location.href);
}

function confirmLeaving(event) {
  if (hasUnsavedInput()) event.preventDefault();
}

function bindControls() {
  const [heatButton, zoomButton] = [form.querySelector("#heat"), form.querySelector("#zoom")];
  for (const eye of getEyes()) {
    for (const type of ["pointerdown", "focusin"]) eye.addEventListener(type, () => activateEye(eye));
    eye.querySelectorAll(".scans button").forEach((button, index) => (button.onclick = () => selectScan(eye, index)));
    getScans(eye).forEach(bindScanControls);
  }
  for (const button of document.querySelectorAll("#study [type=button]")) {
    button.onmousedown = (event) => event.preventDefault(); // it takes no focus, so Enter still saves
  }
  heatButton.onclick = () => {
    heatButton.ariaPressed = heatButton.ariaPressed !== "true";
    getEyes().map(getShownScan).forEach(drawScan);
  };
  zoomButton.onclick = () => {
    zoomButton.ariaPressed = form.classList.toggle("zoomed");
    revealEye(form.querySelector(".eye.active"));
  };
  document.querySelector("#refresh").onclick = refreshForm;
  form.onchange = updateSaveLabel;
  form.onsubmit = (event) => {
    event.preventDefault();
    saveReading();
  };
}

function setUpForm() {
  form = document.querySelector("#reading");
  guard = new SaveGuard(form);
  initialInput = serializeInput();
  bindControls();
  updateSaveLabel();
  setSubmitting(false);
  for (const eye of getEyes()) selectScan(eye, 0);
  const findEye = (verdict) => getEyes().find((eye) => getVerdict(eye) === verdict);
  revealEye(form.querySelector(".eye.abnormal") ?? findEye("abnormal") ?? findEye("ungradable") ?? getEyes()[0]);
}

setUpForm();
bindReadingKeys(saveReading);
addEventListener("beforeunload", confirmLeaving);
// Unsaved input must not keep a reader from logging out.
document.querySelector("[action='/logout']").onsubmit = () => removeEventListener("beforeunload", confirmLeaving);
for (const type of ["scroll", "resize", "visibilitychange"]) addEventListener(type, () => guard.update());
poll(document.querySelector("#changed").dataset.source, STATE_POLL_SECONDS, (state) => {
  const notice = document.querySelector("#changed");
  if (notice && !isSubmitting) notice.hidden = state === notice.dataset.state;
});
