// Finds the steps that mention a text.

import { passagesOf, plainAttributes } from "./content.js";
import { spelt } from "./format.js";
import { hasInner, segmentOf, steps } from "./steps.js";

/** @import { Search, Step } from "./types.js" */

/** @type {string[] | undefined} */
let wordsOfSteps;

/** @param {Step} step */
const wordsOf = (step) =>
  [
    step.label,
    step.kind === "tool" ? "tool" : "",
    spelt(step.status),
    (step.attempt ?? 0) > 1 ? `attempt ${step.attempt}` : "",
    step.skip_reason,
    // An error that only passed through would match every step above its cause.
    step.passed_on ? "" : step.error?.message,
    ...(step.hints ?? []).map((hint) => `hint ${hint.code}: ${hint.message}`),
    ...plainAttributes(step).map(([key, value]) => `${key}=${value}`),
    ...passagesOf(step).map(({ speaker, text }) => `${speaker}\n${text}`),
  ].join("\n").toLowerCase();

/**
 * A path finds the step at which it ends, and not every step inside that one.
 * @param {string} text
 */
function matchesOf(text) {
  const words = (wordsOfSteps ??= steps.map(wordsOf));
  const path = text.replace(/\s*\/\s*/g, "/");
  /** @type {string[]} The end of the path at each depth, too short to hold a match. */
  const tails = [];
  return steps.filter((step) => {
    const [outer, segment] = [tails[step.depth - 1] ?? "", segmentOf(step).toLowerCase()];
    const tail = segment ? `${outer}/${segment}` : outer;
    tails[step.depth] = tail.slice(Math.max(0, tail.length - Math.max(1, path.length) + 1));
    return tail.includes(path) || words[step.index].includes(text);
  });
}

/**
 * Opens just the steps that lead to a match. What is inside a match is listed too, so it can be opened.
 * @param {string} text
 * @param {Step | undefined} selected Stays selected if it matches.
 * @returns {Search}
 */
export function searchFor(text, selected) {
  const found = matchesOf(text.toLowerCase());
  const matches = new Set(found);
  /** @type {Set<Step>} */
  const around = new Set();
  for (const match of found) {
    for (let outer = match.parent; outer && !around.has(outer); outer = outer.parent) around.add(outer);
  }
  let endOfMatch = 0;
  const listed = steps.filter((step) => {
    if (matches.has(step)) endOfMatch = Math.max(endOfMatch, step.end);
    return step.index < endOfMatch || around.has(step);
  });
  return {
    matches,
    listed: new Set(listed),
    folded: new Set(listed.filter((step) => hasInner(step) && !around.has(step))),
    selected: selected && matches.has(selected) ? selected : found[0],
  };
}
