// Draws what is above the tree.

import { byId, element, fill, isolated, pathOf, searchBox, statusBadge } from "./dom.js";
import { counted, inert, numbers, price, spelt, time } from "./format.js";
import { state } from "./state.js";
import { cause, data, duration, isBad, roots, spentOn, steps } from "./steps.js";

export function drawHeader() {
  const title = data.heading.title ?? roots.at(-1)?.label ?? "Empty";
  const status = data.heading.status ?? roots.at(-1)?.status;
  const spent = spentOn(data.cost);
  document.title = `${inert(title)} · Reflow trace`;
  document.body.classList.toggle("priced", price(spent) !== "");
  fill(byId("title"), [title]);
  fill(byId("status"), status ? [statusBadge(status)] : []);
  const facts = [
    duration ? time(duration) : "",
    counted(steps.length, "step"),
    data.omitted ? `${numbers.format(data.omitted)} more left out` : "",
    spent.tokens ? counted(spent.tokens, "token") : "",
    price(spent),
    ...data.heading.notes,
  ];
  fill(byId("facts"), facts.filter(Boolean).flatMap((fact) => [" · ", isolated(fact)]).slice(1));

  // A run that was cancelled while it waited is no longer paused.
  if (cause && (isBad(cause) || status === "paused")) {
    const message = element("span", "message", (cause.error?.message ?? spelt(cause.status)).slice(0, 1000));
    message.dir = "auto";
    fill(byId("cause"), [message, pathOf(cause)]).hidden = false;
    byId("cause").dataset.tone = isBad(cause) ? "failed" : "paused";
  }
}

export function drawSearch() {
  if (searchBox.value !== state.query) searchBox.value = state.query;
  fill(byId("found"), state.search ? [`${numbers.format(state.search.matches.size)} found`] : []);
}

export function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}
