// Draws the rows. Only those in sight exist.

import { badge, byId, element, fill, statusBadge } from "./dom.js";
import { counted, numbers, price, time } from "./format.js";
import { isFolded, select, selection, state, toggleFold } from "./state.js";
import { data, hasInner, isTimed, steps } from "./steps.js";
import { trackOf } from "./timeline.js";

/** @import { Step } from "./types.js" */

/** As `.row` has it. */
const ROW_HEIGHT = 26;
const SPARE_ROWS = 10;
export const tree = byId("tree");
/** @type {Map<number, HTMLElement>} By their place. */
const drawn = new Map();

export const rowsInSight = () => Math.max(1, Math.floor(tree.clientHeight / ROW_HEIGHT));

/**
 * The most telling come first, since a narrow row cuts off the last.
 * @param {Step} step
 */
function badgesOf(step) {
  const badges = [];
  if (step.status !== "done") badges.push(statusBadge(step.status));
  if (step.kind === "tool") badges.push(badge("tool", "tool"));
  if ((step.attempt ?? 0) > 1) badges.push(badge("retry", `attempt ${step.attempt}`));
  if (data.heading.resumed && !step.parent && step.index > 0) badges.push(badge("reused", "resumed"));
  if (step.attributes?.some(([key]) => key === "checkpoint.reused")) badges.push(badge("reused", "reused"));
  if (step.hints) badges.push(badge("hint", counted(step.hints.length, "hint")));
  return badges;
}

/** @type {(step: Step, place: number) => HTMLElement} */
function rowOf(step, place) {
  const toggle = element("span", "toggle", hasInner(step) ? (isFolded(step) ? "▸" : "▾") : "");
  toggle.ariaHidden = "true";
  const name = element("bdi", step.label.length > 14 ? "name long" : "name", step.label);
  const label = element("span", "label", toggle, name, ...badgesOf(step));
  label.style.setProperty("--depth", String(step.depth));
  const row = element(
    "div",
    state.search && !state.search.matches.has(step) ? "row context" : "row",
    label,
    element("span", "number tokens", step.spent.tokens ? numbers.format(step.spent.tokens) : ""),
    element("span", "number price", price(step.spent)),
    element("span", "number", isTimed(step) ? time(step.nanos) : ""),
    trackOf(step),
  );
  row.style.top = `${place * ROW_HEIGHT}px`;
  row.id = `step-${step.index}`;
  row.role = "treeitem";
  row.ariaLevel = String(step.depth + 1);
  row.ariaSelected = String(step === selection());
  if (hasInner(step)) row.ariaExpanded = String(!isFolded(step));
  row.addEventListener("click", (event) => {
    select(step);
    if (event.target === toggle) toggleFold(step);
  });
  return row;
}

/** Rows that stay in sight stay the same elements: a scroll is told of late, and would lose a click that is under way. */
export function drawRows() {
  const first = Math.max(0, Math.floor(tree.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const end = Math.min(state.rows.length, first + rowsInSight() + 2 * SPARE_ROWS);
  for (const [place, row] of drawn) {
    if (place >= first && place < end) continue;
    row.remove();
    drawn.delete(place);
  }
  for (let place = end - 1; place >= first; place--) {
    if (!drawn.has(place)) drawn.set(place, byId("rows").insertBefore(rowOf(state.rows[place], place), drawn.get(place + 1) ?? null));
  }
}

/** @param {number} rows */
export function scrollByRows(rows) {
  tree.scrollTop += rows * ROW_HEIGHT;
}

/**
 * Scrolls as little as will show the row, or to the middle if it is far away.
 * @param {number} place
 */
function bringIntoSight(place) {
  const [highest, room] = [place * ROW_HEIGHT, tree.clientHeight - ROW_HEIGHT];
  const nearest = Math.min(highest, Math.max(tree.scrollTop, highest - room));
  tree.scrollTop = Math.abs(nearest - tree.scrollTop) > 2 * ROW_HEIGHT ? highest - room / 2 : nearest;
}

export function drawTree() {
  const step = selection();
  byId("nothing").hidden = state.rows.length > 0;
  fill(byId("nothing"), [steps.length ? "No step matches this search." : "This trace has no steps."]);
  byId("rows").style.height = `${state.rows.length * ROW_HEIGHT}px`;
  if (step) bringIntoSight(state.rows.indexOf(step));
  tree.setAttribute("aria-activedescendant", step ? `step-${step.index}` : "");
  drawn.clear();
  fill(byId("rows"), []);
  drawRows();
}
