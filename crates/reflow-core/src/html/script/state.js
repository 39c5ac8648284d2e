// The one state of the page: selection, folds, search and zoom. Only the functions here change it,
// and after each of them the selected step is one of the rows.
//
// A search has folds and a selection of its own, so that clearing it gives back the tree as it was.

import { searchFor } from "./search.js";
import { cause, data, hasInner, lineage, roots, steps } from "./steps.js";

/** @import { State, Step, View } from "./types.js" */

/** @type {State} */
const current = { whole: { folded: new Set() }, query: "", rows: [] };
/** @type {Readonly<State>} */
export const state = current;
/** @type {(() => void) | undefined} */
let onChange;

/** @type {() => View} */
const view = () => current.search ?? current.whole;

export const selection = () => view().selected;

/** @param {Step} step */
export const isFolded = (step) => view().folded.has(step);

function relist() {
  current.rows = [];
  for (let index = 0; index < steps.length; ) {
    const step = steps[index];
    const isListed = current.search?.listed.has(step) ?? true;
    if (isListed) current.rows.push(step);
    index = isListed && !isFolded(step) ? index + 1 : step.end;
  }
  view().selected = lineage(selection()).find(isFolded) ?? selection();
  onChange?.();
}

/**
 * Opens the page on the cause of its failure or pause, or else on its last tree.
 * @param {() => void} draw Called after every change.
 */
export function begin(draw) {
  onChange = draw;
  if (data.heading.resumed) current.whole.folded = new Set(roots.slice(0, -1).filter(hasInner));
  reveal(cause ?? roots.at(-1));
}

/** @param {Step | undefined} step One of the rows. */
export function select(step) {
  if (!step) return;
  current.whole.selected = view().selected = step;
  onChange?.();
}

/**
 * Ends the search, and opens the steps around this one.
 * @param {Step | undefined} step
 */
export function reveal(step) {
  current.search = undefined;
  current.query = "";
  current.whole.selected = step;
  for (const outer of lineage(step?.parent)) current.whole.folded.delete(outer);
  relist();
}

/** @param {string} query */
export function setQuery(query) {
  if (query.trim()) {
    current.search = searchFor(query.trim(), current.whole.selected);
    current.query = query;
    relist();
  } else {
    reveal(current.whole.selected);
  }
}

/** @param {Step} step */
export function toggleFold(step) {
  if (!view().folded.delete(step) && hasInner(step)) view().folded.add(step);
  relist();
}

/** @param {number} depth Steps this deep are folded, and those above them opened. */
export function foldFrom(depth) {
  view().folded = new Set(steps.filter((step) => step.depth >= depth && hasInner(step)));
  relist();
}

/** @param {Step | undefined} step Nothing, for the whole trace. */
export function zoomTo(step) {
  current.zoom = step;
  onChange?.();
}
