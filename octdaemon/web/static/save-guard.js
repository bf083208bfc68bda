// Allows a save only once every eye has been on the screen.

import { getEyes, getShownScan, getVerdict, isInViewport, revealEye } from "./eyes.js";
import { getImageState } from "./scan-viewer.js";

// Longer than a double click or a double key press, and shorter than reading a scan.
const MIN_DISPLAY_MS = 1000;

export class SaveGuard {
  #form;
  #viewedEyes = new Set();
  #timer = null;
  #hasDelayElapsed = false;
  #isSubmitting = false;

  constructor(form) {
    this.#form = form;
    for (const type of ["imagechange", "viewchange", "change"]) form.addEventListener(type, () => this.update());
  }

  setSubmitting(isSubmitting) {
    this.#isSubmitting = isSubmitting;
    this.update();
  }

  update() {
    if (!this.#form.isConnected) return;
    for (const eye of getEyes()) {
      const state = getImageState(getShownScan(eye));
      if (state === "displayed" && isInViewport(eye) && !document.hidden) this.#viewedEyes.add(eye);
      eye.querySelector(".viewed-in-pacs").hidden = state !== "unavailable" || this.#viewedEyes.has(eye);
    }
    const isLoading = getEyes().some(isImagePending);
    if (isLoading) this.#resetDelay();
    else this.#timer ??= setTimeout(() => this.#endDelay(), MIN_DISPLAY_MS);
    const button = this.#form.querySelector("#save");
    if (button) button.disabled = this.#isSubmitting || !this.#hasDelayElapsed;
  }

  // Returns why the study cannot be saved yet, or null. It scrolls to the eye concerned.
  checkSave() {
    if (!this.#hasDelayElapsed) this.#resetDelay(); // or repeated presses would outlast it
    this.update();
    const eye = getEyes().find(isImagePending) ?? getEyes().find((eye) => !this.#isAssessed(eye));
    if (!eye) return this.#hasDelayElapsed ? null : "this study has only just appeared. Look at it, then save.";
    const [name, state] = [eye.ariaLabel, getImageState(getShownScan(eye))];
    if (state === "displayed") this.#resetDelay();
    revealEye(eye);
    this.update();
    if (state === "displayed") return `${name} had not been on the screen. Look at it, then save.`;
    if (state === "unavailable") return `${name} has no image. Mark it Ungradable, or tick that you viewed it in the PACS.`;
    return `the image of ${name} has not loaded.`;
  }

  #isAssessed(eye) {
    if (this.#viewedEyes.has(eye)) return true;
    const isExempt = getVerdict(eye) === "ungradable" || eye.querySelector(".viewed-in-pacs input").checked;
    return isExempt && getImageState(getShownScan(eye)) === "unavailable";
  }

  #resetDelay() {
    clearTimeout(this.#timer);
    [this.#timer, this.#hasDelayElapsed] = [null, false];
  }

  #endDelay() {
    this.#hasDelayElapsed = true;
    this.update();
  }
}

function isImagePending(eye) {
  return ["loading", "failed"].includes(getImageState(getShownScan(eye)));
}
