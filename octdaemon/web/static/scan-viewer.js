// Loads and displays the B-scans and heat maps of one scan.

import { ask } from "./page.js";

const CACHE_SIZE = 64;
const RETRY_DELAY_MS = 3000;
// The daemon's responses for an image that it cannot produce. Any other failure is retried.
const PERMANENT_STATUSES = [400, 404, 422];

const imageCache = new Map();
const retryTimers = new WeakMap();

export const getFrames = (scan) => [...scan.querySelectorAll("[data-source]")];
export const getFrameIndex = (scan) => getFrames(scan).indexOf(scan.querySelector(".current"));
const isHeatMapOn = () => document.querySelector("#heat")?.ariaPressed === "true";

// One of "loading", "displayed", "failed" (it is retried) and "unavailable".
export function getImageState(scan) {
  return getFrames(scan).length ? (scan.dataset.imageState ?? "loading") : "unavailable";
}

// The browser may keep no scan on disk, so the last few are cached in memory.
function getImage(url) {
  if (!imageCache.has(url)) imageCache.set(url, downloadImage(url));
  if (imageCache.size > CACHE_SIZE) imageCache.delete(imageCache.keys().next().value);
  return imageCache.get(url);
}

async function downloadImage(url) {
  let failure = { error: "The image did not load: the daemon does not answer." };
  try {
    const response = await ask(url);
    if (response.ok) return { url, blob: await response.blob(), bundle: response.headers.get("Bundle-Hash") };
    // A proxy's error page is HTML, and says nothing about the image.
    const isFromDaemon = response.headers.get("Content-Type")?.startsWith("text/plain");
    failure = {
      error: (isFromDaemon && (await response.text())) || `The image did not load: HTTP ${response.status}.`,
      isPermanent: isFromDaemon && PERMANENT_STATUSES.includes(response.status),
    };
  } catch {
    // `failure` describes a network error
  }
  imageCache.delete(url);
  return failure;
}

// One request at a time for each scan, always for the latest selection, so that fast scrubbing builds no queue.
export async function drawScan(scan) {
  if (scan.ariaBusy === "true" || !scan.isConnected || getFrameIndex(scan) < 0) return;
  scan.ariaBusy = "true";
  clearTimeout(retryTimers.get(scan));
  let frame, hasHeatMap;
  do {
    [frame, hasHeatMap] = [scan.querySelector(".current"), isHeatMapOn()];
    const { source, missing } = frame.dataset;
    if (!hasHeatMap || missing || getImageState(scan) !== "displayed") {
      await displayImage(scan, frame, missing ? { error: missing, isPermanent: true } : await getImage(source));
    }
    if (hasHeatMap && !missing) {
      scan.querySelector("figcaption").append(" · drawing the heat map…");
      const heatMap = await getImage(`${source}?heat=true`);
      await displayImage(scan, frame, heatMap.error ? await getImage(source) : heatMap, heatMap.error);
    }
  } while (frame !== scan.querySelector(".current") || hasHeatMap !== isHeatMapOn());
  scan.ariaBusy = "false";
  if (getImageState(scan) === "failed") retryTimers.set(scan, setTimeout(drawScan, RETRY_DELAY_MS, scan));
}

// The caption changes only with the image, so it never describes another B-scan.
async function displayImage(scan, frame, { url, blob, bundle, error, isPermanent }, remark) {
  const [previous, placeholder] = [scan.querySelector("img"), scan.querySelector(".instead")];
  const image = previous.cloneNode();
  if (blob) {
    image.src = URL.createObjectURL(blob);
    await image.decode().catch(() => {
      error = "The browser could not decode this image.";
      imageCache.delete(url);
    });
    URL.revokeObjectURL(image.src);
  } else {
    image.removeAttribute("src");
  }
  previous.replaceWith(image);
  [image.hidden, placeholder.hidden] = [Boolean(error), !error];
  placeholder.querySelector("p").textContent = error ?? "";
  placeholder.querySelector(".retry").hidden = "missing" in frame.dataset;
  const { score, skipped, deciding } = frame.dataset;
  const caption = [
    `B-scan ${getFrames(scan).indexOf(frame) + 1} of ${getFrames(scan).length}`,
    score ? `probability ${score}` : `not scored${skipped ? `: ${skipped}` : ""}`,
    deciding !== undefined && "deciding",
    bundle && "heat map",
    remark,
  ];
  scan.querySelector("figcaption").textContent = caption.filter(Boolean).join(" · ");
  scan.querySelector(".other-bundle").hidden = !bundle || bundle === scan.dataset.bundle;
  scan.dataset.imageState = !error ? "displayed" : isPermanent ? "unavailable" : "failed";
  scan.dispatchEvent(new Event("imagechange", { bubbles: true }));
}

export function showFrame(scan, index) {
  const frames = getFrames(scan);
  if (!frames.length) return;
  index = Math.min(Math.max(index, 0), frames.length - 1);
  frames.forEach((frame, frameIndex) => frame.classList.toggle("current", frameIndex === index));
  scan.querySelector("[type=range]").value = index + 1;
  drawScan(scan);
}

export function showDecidingFrame(scan) {
  const frames = getFrames(scan);
  const deciding = frames.filter((frame) => "deciding" in frame.dataset);
  const worst = deciding.reduce((a, b) => (+b.dataset.probability > +a.dataset.probability ? b : a), deciding[0]);
  showFrame(scan, worst ? frames.indexOf(worst) : Math.floor(frames.length / 2));
}

export function bindScanControls(scan) {
  const scrubber = scan.querySelector(".scrubber");
  if (!scrubber) return;
  const chart = scrubber.querySelector("svg");
  scan.querySelector(".retry").onclick = () => drawScan(scan);
  scrubber.oninput = (event) => showFrame(scan, event.target.value - 1);
  chart.onpointerdown = chart.onpointermove = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    if (event.buttons === 1) showFrame(scan, Math.floor(((event.clientX - left) / width) * getFrames(scan).length));
  };
  scan.querySelector("figure").onwheel = (event) => {
    if (getFrames(scan).length === 1 || event.ctrlKey) return;
    event.preventDefault();
    showFrame(scan, getFrameIndex(scan) + Math.sign(event.deltaY));
  };
}
