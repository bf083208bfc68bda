// The eye panels of the study page: which is active, which scan it shows, and whether it is in the viewport.

import { drawScan, getFrameIndex, showDecidingFrame } from "./scan-viewer.js";

const MIN_VISIBLE_FRACTION = 0.75;

export const getEyes = () => [...document.querySelectorAll(".eye")];
export const getActiveEye = () => document.querySelector(".eye.active");
export const getScans = (eye) => [...eye.querySelectorAll(".scan")];
export const getShownScan = (eye) => eye.querySelector(".scan:not([hidden])");
export const getVerdict = (eye) => eye.querySelector("[type=radio]:checked").value;

export function isInViewport(eye) {
  const { top, bottom, height } = getShownScan(eye).querySelector("figure").getBoundingClientRect();
  const viewportBottom = Math.min(innerHeight, document.querySelector(".decision").getBoundingClientRect().top);
  return height > 0 && Math.min(bottom, viewportBottom) - Math.max(top, 0) >= MIN_VISIBLE_FRACTION * height;
}

// Selecting an absent eye leaves none active, so that the next verdict does not go to the other.
export function activateEye(activeEye) {
  for (const eye of getEyes()) eye.classList.toggle("active", eye === activeEye);
  document.querySelector("#reading").dispatchEvent(new Event("viewchange"));
}

export function revealEye(eye) {
  activateEye(eye);
  if (!eye || isInViewport(eye)) return;
  eye.scrollIntoView({ block: "nearest" });
  if (!isInViewport(eye)) getShownScan(eye).querySelector("figure").scrollIntoView({ block: "center" });
}

export function selectScan(eye, index) {
  const scans = getScans(eye);
  scans.forEach((scan, scanIndex) => (scan.hidden = scanIndex !== index % scans.length));
  eye.querySelectorAll(".scans button").forEach((button, scanIndex) => (button.ariaPressed = !scans[scanIndex].hidden));
  const scan = getShownScan(eye);
  getFrameIndex(scan) < 0 ? showDecidingFrame(scan) : drawScan(scan);
  scan.dispatchEvent(new Event("imagechange", { bubbles: true }));
}
