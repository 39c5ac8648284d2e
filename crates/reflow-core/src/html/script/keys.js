// What each key does, which depends on where the focus is.

import { searchBox } from "./dom.js";
import { panel } from "./panel.js";
import { isFolded, select, selection, setQuery, state, toggleFold, zoomTo } from "./state.js";
import { hasInner } from "./steps.js";
import { rowsInSight, scrollByRows, tree } from "./tree.js";

/** @import { Step } from "./types.js" */

/** @type {(step: Step, rows: number) => void} */
const move = (step, rows) => select(state.rows[Math.max(0, Math.min(state.rows.length - 1, state.rows.indexOf(step) + rows))]);

/** @type {(step: Step, pages: number) => void} */
function turnPage(step, pages) {
  scrollByRows(pages * rowsInSight());
  move(step, pages * rowsInSight());
}

/** @type {Record<string, ((step: Step) => void) | undefined>} */
const MOVES = {
  ArrowDown: (step) => move(step, 1),
  ArrowUp: (step) => move(step, -1),
  ArrowRight: (step) => (isFolded(step) ? toggleFold(step) : move(step, hasInner(step) ? 1 : 0)),
  ArrowLeft: (step) => (hasInner(step) && !isFolded(step) ? toggleFold(step) : select(step.parent)),
  PageDown: (step) => turnPage(step, 1),
  PageUp: (step) => turnPage(step, -1),
  Home: (step) => move(step, -Infinity),
  End: (step) => move(step, Infinity),
};

/** @param {boolean} isInSearch */
function backOut(isInSearch) {
  if (state.zoom && !(isInSearch && state.search)) zoomTo(undefined);
  else if (state.search) setQuery("");
  if (isInSearch || !document.activeElement?.checkVisibility()) tree.focus();
}

/**
 * Nothing, where the key is the browser's to handle.
 * @param {KeyboardEvent} event
 * @returns {(() => void) | undefined}
 */
function actionFor({ key, target }) {
  const step = selection();
  /** @type {(action: (step: Step) => void) => (() => void) | undefined} */
  const inTree = (action) => step && (() => (action(step), tree.focus()));
  if (key === "Escape") return () => backOut(target === searchBox);
  if (target === searchBox) return key === "Enter" || key === "ArrowDown" ? inTree(select) : undefined;
  if (key === "/") return () => (searchBox.focus(), searchBox.select());
  if (target instanceof Node && panel.contains(target)) return undefined;
  if (target === tree && (key === "Enter" || key === " ")) return inTree(toggleFold);
  const action = MOVES[key];
  return action && inTree(action);
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const action = event.altKey || event.ctrlKey || event.metaKey || event.isComposing ? undefined : actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
}
