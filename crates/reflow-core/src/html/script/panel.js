// Draws all that is known of the selected step.

import { passagesOf, plainAttributes } from "./content.js";
import { byId, element, fill, isolated, pathOf, statusBadge } from "./dom.js";
import { numbers, price, time } from "./format.js";
import { selection, state } from "./state.js";
import { data, isTimed, spentOn } from "./steps.js";

/** @import { Hint, Step } from "./types.js" */
/** @typedef {[string, HTMLElement | string | false | undefined]} Fact */

// A longer text is cut here until it is asked for.
const PREVIEW_LENGTH = 1000;
const PREVIEW_LINES = 16;
export const panel = byId("panel");
/** @type {Step | undefined} */
let described;

/** @param {string} text */
function longText(text) {
  const preview = text.slice(0, PREVIEW_LENGTH).split("\n", PREVIEW_LINES).join("\n").replace(/\p{Surrogate}$/u, "");
  const made = element("div", "text", preview);
  made.dir = "auto";
  if (preview.length < text.trimEnd().length) {
    const more = element("button", "more", "Show all");
    more.addEventListener("click", () => {
      fill(made, [text]);
      panel.focus();
    });
    made.append("…", more);
  }
  return made;
}

/** @type {(tone: string, caption: string, text: string) => HTMLElement} */
function quote(tone, caption, text) {
  const made = element("div", "quote", caption && element("b", "", isolated(caption)), longText(text));
  made.dataset.tone = tone;
  return made;
}

/** @type {(title: string, content: HTMLElement[]) => HTMLElement[]} */
const section = (title, content) => (content.length ? [fill(element("section", ""), [element("h3", "", title), ...content])] : []);

/** @param {Fact[]} facts */
function table(facts) {
  const cells = facts.flatMap(([key, value]) => (value ? [element("dt", "", isolated(key)), element("dd", "", value)] : []));
  return cells.length ? [fill(element("dl", ""), cells)] : [];
}

/** @type {(step: Step) => Fact[]} */
const timesOf = (step) => [
  ["Status", statusBadge(step.status)],
  ["Attempt", (step.attempt ?? 0) > 1 && String(step.attempt)],
  ["Started", isTimed(step) && `${time(step.start)} in, at ${new Date(data.began + (step.offset ?? 0) / 1e6).toLocaleString()}`],
  ["Took", isTimed(step) && time(step.nanos)],
];

/** @param {number | undefined} tokens */
const some = (tokens) => (tokens ? numbers.format(tokens) : undefined);

/** @type {(step: Step) => Fact[]} */
function costsOf({ cost, spent }) {
  const own = spentOn(cost);
  const hasMoreInside = spent.tokens > own.tokens || spent.nanodollars > own.nanodollars;
  return [
    ["Price", cost && (price(own) || "unknown")],
    ["Tokens", cost && `${numbers.format(cost.input_tokens)} in, ${numbers.format(cost.output_tokens)} out`],
    ["Read from cache", some(cost?.cache_read_tokens)],
    ["Written to cache", some(cost?.cache_write_tokens)],
    ["Reasoning", some(cost?.reasoning_tokens)],
    ["With steps inside", hasMoreInside && [`${numbers.format(spent.tokens)} tokens`, price(spent)].filter(Boolean).join(", ")],
  ];
}

/** @param {Hint} hint */
const hintQuote = ({ code, message, span }) => quote("hint", span ? `${code} at ${span.start}..${span.end}` : code, message);

/** @param {Step} step */
function endingOf({ status, error, passed_on, skip_reason }) {
  if (skip_reason !== undefined) return section("Skipped because", [quote(status, "", skip_reason)]);
  if (!error) return [];
  const title = status === "paused" ? "Waiting" : status === "cancelled" ? "Cancelled" : "Error";
  return section(passed_on ? `${title}, in a step inside` : title, [quote(status, "", error.message)]);
}

/** @param {Step} step */
function contentOf(step) {
  const passages = passagesOf(step);
  return [...new Set(passages.map(({ title }) => title))].flatMap((title) =>
    section(title, passages.filter((passage) => passage.title === title).map(({ speaker, text }) => quote("node", speaker, text))),
  );
}

/** @param {Step} step */
const describe = (step) => [
  element("h2", "", isolated(step.label)),
  pathOf(step),
  ...section("Hints", (step.hints ?? []).map(hintQuote)),
  ...endingOf(step),
  ...section(step.kind, table(timesOf(step))),
  ...section("Cost", table(costsOf(step))),
  ...contentOf(step),
  ...section("Attributes", table(plainAttributes(step).map(([key, value]) => [key, longText(value)]))),
];

export function drawPanel() {
  const step = selection();
  byId("zoom").hidden = !step?.nanos;
  fill(byId("zoom"), [step === state.zoom ? "Zoom out" : "Zoom in"]);
  if (step === described) return;
  described = step;
  fill(byId("details"), step ? describe(step) : []);
  panel.scrollTop = 0;
}
