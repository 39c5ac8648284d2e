// Draws the time axis, the bars and the zoom.

import { byId, element, fill } from "./dom.js";
import { time, unitOf } from "./format.js";
import { isFolded, state } from "./state.js";
import { duration, hasInner, isTimed } from "./steps.js";

/** @import { Step } from "./types.js" */

const range = () => (state.zoom ? { from: state.zoom.start, span: state.zoom.nanos } : { from: 0, span: duration || 1 });

/** @param {number} nanos */
const percent = (nanos) => Math.max(0, Math.min(100, ((nanos - range().from) / range().span) * 100));

/** @param {Step} step */
export function trackOf(step) {
  const { from, span } = range();
  if (!isTimed(step) || step.start > from + span || step.start + step.nanos < from) return element("span", "track");
  const bar = element("span", hasInner(step) && !isFolded(step) ? "bar outer" : "bar");
  const [left, right] = [percent(step.start), percent(step.start + step.nanos)];
  bar.dataset.tone = step.status === "done" ? step.kind : step.status;
  bar.style.left = `min(${left}%, 100% - 2px)`;
  bar.style.width = `${right - left}%`;
  return element("span", "track", bar);
}

/**
 * The next round length of time.
 * @param {number} rough
 */
function roundUp(rough) {
  const [unit, factors] = rough > 2e10 ? [6e10, [0.5, 1, 2, 5, 10, 30, 60]] : [10 ** Math.floor(Math.log10(rough)), [1, 2, 5, 10]];
  return unit * (factors.find((factor) => factor * unit >= rough) ?? Math.ceil(rough / unit));
}

/**
 * With as many digits as tell it from its neighbours.
 * @type {(nanos: number, gap: number) => string}
 */
function tickText(nanos, gap) {
  if (!nanos) return "0";
  if (gap >= 1e9) return time(nanos);
  const [size, unit] = unitOf(range().from + range().span);
  return `${(nanos / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / gap) - 1e-9)))} ${unit}`;
}

export function drawAxis() {
  byId("zoomed").hidden = !state.zoom;
  fill(byId("zoomed-to"), [state.zoom?.label ?? ""]);

  const { from, span } = range();
  const nanosPerPixel = span / Math.max(1, byId("ticks").clientWidth);
  // Far into a zoom, the times have many digits.
  const room = 60 + 8 * Math.max(0, Math.log10((from + span) / span));
  const gap = roundUp(Math.max(1, room * nanosPerPixel));
  const first = Math.ceil(from / gap);
  const count = duration ? Math.floor((from + span - (room - 10) * nanosPerPixel) / gap) - first + 1 : 0;
  const ticks = Array.from({ length: count }, (_, place) => {
    const tick = element("span", "", tickText((first + place) * gap, gap));
    tick.style.left = `${percent((first + place) * gap)}%`;
    return tick;
  });
  fill(byId("ticks"), ticks);
}
