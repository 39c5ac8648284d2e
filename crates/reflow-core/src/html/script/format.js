// Numbers, times and foreign text, as the page writes them.

/** @import { Spent } from "./types.js" */

export const numbers = new Intl.NumberFormat("en");
const dollars = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 3,
  maximumFractionDigits: 2,
  roundingPriority: "morePrecision",
});

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${numbers.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} status */
export const spelt = (status) => status.replace("_", " ");

/**
 * Empty if no price is known, and a lower bound if only some tokens have one.
 * @param {Spent} spent
 */
export function price({ tokens, unpriced, nanodollars }) {
  if (!nanodollars && unpriced === tokens) return "";
  const amount = dollars.format(nanodollars / 1e9).replace(/\.\d$/, "$&0");
  return unpriced ? `≥ ${amount}` : amount;
}

/** @type {(nanos: number) => [number, string]} */
export function unitOf(nanos) {
  /** @type {[number, string][]} */
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  return units.find(([size]) => nanos >= size * 0.9995) ?? [1, "ns"];
}

/** @param {number} nanos */
export function time(nanos) {
  const seconds = Math.round(nanos / 1e9);
  if (seconds >= 60) return `${Math.floor(seconds / 60)}m ${String(seconds % 60).padStart(2, "0")}s`;
  const [size, unit] = unitOf(nanos);
  return `${Number((nanos / size).toPrecision(3))} ${unit}`;
}

/**
 * Spells out the characters that are invisible, or that reorder the text after them.
 * @param {string} text
 */
export const inert = (text) =>
  text.replace(/(?![\t\n]|\r\n)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
