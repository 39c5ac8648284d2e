// The trace as a tree, and what is worked out from it. Nothing here changes once the page is open.

/** @import { Cost, Data, Spent, Step } from "./types.js" */

/** @type {Data} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @type {(cost: Cost | undefined) => Spent} */
export function spentOn(cost) {
  const tokens = cost ? cost.input_tokens + cost.output_tokens : 0;
  return { tokens, unpriced: Math.max(0, tokens - (cost?.priced_tokens ?? 0)), nanodollars: cost?.nanodollars ?? 0 };
}

function linkSteps() {
  /** @type {Step[]} */
  const around = [];
  let [clock, idle] = [0, 0];
  const linked = data.steps.map((row, index) => {
    // Days may lie between the trees of a resumed run.
    if (data.heading.resumed && row.depth === 0) [idle, clock] = [(row.offset ?? 0) - clock, clock + row.nanos];
    const [parent, start] = [around[row.depth - 1], (row.offset ?? 0) - idle];
    return (around[row.depth] = Object.assign(row, { index, end: index + 1, parent, start, spent: spentOn(row.cost) }));
  });
  for (const { parent, end, spent } of linked.toReversed()) {
    if (!parent) continue;
    parent.end = Math.max(parent.end, end);
    parent.spent.tokens += spent.tokens;
    parent.spent.unpriced += spent.unpriced;
    parent.spent.nanodollars += spent.nanodollars;
  }
  return linked;
}

/** @type {Step[]} */
export const steps = linkSteps();
export const roots = steps.filter((step) => step.depth === 0);
export const duration = steps.reduce((end, step) => Math.max(end, step.start + step.nanos), 0);

/** @param {Step} step */
export const hasInner = (step) => step.end > step.index + 1;

/** @param {Step} step */
export const isTimed = (step) => step.offset !== undefined;

/** @param {Step} step */
export const isBad = (step) => ["failed", "timed_out", "refused"].includes(step.status);

/** @param {Step} step */
export const segmentOf = (step) => step.segment ?? step.label;

/**
 * From the root down to the step itself.
 * @param {Step | undefined} step
 */
export function lineage(step) {
  const line = [];
  for (; step; step = step.parent) line.push(step);
  return line.toReversed();
}

/**
 * Follows the last tree's failure or pause inwards, past failures that were retried or recovered from.
 * @returns {Step | undefined}
 */
function findCause() {
  const root = roots.at(-1);
  /** @type {(step: Step) => boolean} */
  const endedAlike = root?.status === "paused" ? (step) => step.status === "paused" : isBad;
  if (!root || !endedAlike(root)) return undefined;
  let outer = root;
  while (!outer.error || outer.passed_on) {
    const alike = steps.slice(outer.index + 1, outer.end).filter((step) => step.parent === outer && endedAlike(step));
    const inner = alike.findLast((step) => step.error?.site?.path === outer.error?.site?.path) ?? alike.at(-1);
    if (!inner) break;
    outer = inner;
  }
  return outer;
}

export const cause = findCause();
