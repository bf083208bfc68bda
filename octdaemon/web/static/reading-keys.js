// The keyboard commands of the study page.

import { getActiveEye, getEyes, getScans, getShownScan, isInViewport, revealEye, selectScan } from "./eyes.js";
import { hasModifier, isTyping } from "./page.js";
import { getFrameIndex, showDecidingFrame, showFrame } from "./scan-viewer.js";

const stepFrame = (eye, step) => showFrame(getShownScan(eye), getFrameIndex(getShownScan(eye)) + step);

function setVerdict(eye, verdict) {
  eye.querySelector(`[type=radio][value=${verdict}]`).click();
  eye.querySelector(".verdicts").scrollIntoView({ block: "nearest" });
}

// False after a pointer event: a control that the mouse left focused must not take the reading keys.
let isFocusFromKeyboard = false;

const EYE_SELECTORS = {
  r: () => document.querySelector("#eye-R"),
  l: () => document.querySelector("#eye-L"),
  e: () => getEyes()[(getEyes().indexOf(getActiveEye()) + 1) % getEyes().length],
};
const EYE_COMMANDS = {
  arrowleft: (eye) => stepFrame(eye, -1),
  arrowright: (eye) => stepFrame(eye, 1),
  d: (eye) => showDecidingFrame(getShownScan(eye)),
  v: (eye) => selectScan(eye, getScans(eye).indexOf(getShownScan(eye)) + 1),
  n: (eye) => setVerdict(eye, "normal"),
  a: (eye) => setVerdict(eye, "abnormal"),
  u: (eye) => setVerdict(eye, "ungradable"),
  p: (eye) => eye.querySelector(".viewed-in-pacs:not([hidden]) input")?.click(),
  f: (eye) => {
    eye.querySelector("select").focus();
    isFocusFromKeyboard = true;
  },
};

// Browsers change a focused select or radio group on arrows and letters.
function releaseVerdictControl(event) {
  if (event.key === "Tab") isFocusFromKeyboard = true;
  if (!event.target.matches(".verdicts :is(select, input)") || hasModifier(event)) return;
  const isFrameKey = ["ArrowLeft", "ArrowRight"].includes(event.key);
  if (isFrameKey || (!isFocusFromKeyboard && /^(.|Arrow.*|Page.*|Home|End)$/.test(event.key))) {
    event.preventDefault();
    event.target.blur();
  }
}

function runCommand(event) {
  const [key, eye] = [event.key.toLowerCase(), getActiveEye()];
  if (isTyping(event) || !getEyes().length || !(key in EYE_SELECTORS || key in EYE_COMMANDS)) return;
  event.preventDefault();
  if (key in EYE_SELECTORS) {
    document.activeElement.blur();
    revealEye(EYE_SELECTORS[key]());
  } else if (eye) {
    // A key never changes an eye that is off the screen: the first press only scrolls to it.
    isInViewport(eye) ? EYE_COMMANDS[key](eye) : revealEye(eye);
  }
}

export function bindReadingKeys(save) {
  document.addEventListener("pointerdown", () => (isFocusFromKeyboard = false));
  document.addEventListener("keydown", releaseVerdictControl, { capture: true });
  document.addEventListener("keydown", (event) => {
    // Enter saves, unless the keyboard has moved to a link or another button.
    if (event.key !== "Enter" || event.isComposing || event.target.matches("a, button:not(#save)")) return runCommand(event);
    event.preventDefault();
    if (!event.repeat) save();
  });
}
