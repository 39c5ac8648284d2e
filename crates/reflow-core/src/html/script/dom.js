// Makes elements. Text reaches the page only through here, and only as text nodes.

import { inert, spelt } from "./format.js";
import { lineage, segmentOf } from "./steps.js";

/** @import { Step } from "./types.js" */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

export const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

/** @type {(parent: HTMLElement, content: (Node | string)[]) => HTMLElement} */
export function fill(parent, content) {
  parent.replaceChildren();
  for (const part of content) parent.append(typeof part === "string" ? inert(part) : part);
  return parent;
}

/** @type {(tag: string, className: string, ...content: (Node | string)[]) => HTMLElement} */
export const element = (tag, className, ...content) => fill(Object.assign(document.createElement(tag), { className }), content);

/**
 * Text from the trace, which takes its direction from its own letters.
 * @param {string} text
 */
export const isolated = (text) => element("bdi", "", text);

/** @type {(tone: string, text: string) => HTMLElement} */
export function badge(tone, text) {
  const made = element("bdi", "badge", text);
  made.dataset.tone = tone;
  return made;
}

/** @param {string} status */
export const statusBadge = (status) => badge(status, spelt(status));

/**
 * The step's path, as a failure gives it.
 * @param {Step} step
 */
export function pathOf(step) {
  const segments = lineage(step).map(segmentOf).filter(Boolean);
  const parts = segments.flatMap((segment) => ["/", element("wbr", ""), isolated(segment)]);
  return fill(element("span", "path"), parts.slice(1));
}
