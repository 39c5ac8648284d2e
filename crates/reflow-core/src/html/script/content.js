// Reads the prompts, replies and tool calls that a step recorded, in OpenTelemetry's GenAI form.

/** @import { Passage, Step } from "./types.js" */
/** @typedef {{ type: string, content?: unknown, name?: string, arguments?: unknown, response?: unknown, mime_type?: string }} Part */
/** @typedef {Omit<Passage, "title">} Said */

/**
 * Keeps each number's digits, where the browser can: a long id would be rounded.
 * @param {string} json
 */
function parseExactly(json) {
  const { rawJSON } = /** @type {{ rawJSON?: (source: string) => unknown }} */ (JSON);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keep = (_, value, context) => (typeof value === "number" && rawJSON && context ? rawJSON(context.source) : value);
  return JSON.parse(json, keep);
}

/** @param {unknown} value */
const pretty = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

/** @type {(role: string, part: Part) => Said} */
function readPart(role, part) {
  switch (part.type) {
    case "text":
      return { speaker: role, text: pretty(part.content) };
    case "tool_call":
      return { speaker: `${role} calls ${part.name}`, text: pretty(part.arguments) };
    case "tool_call_response":
      return { speaker: role, text: pretty(part.response) };
    case "blob":
      return { speaker: `${role} attaches`, text: pretty(part.mime_type) };
    default:
      return { speaker: role, text: pretty(part) };
  }
}

/** @param {string} json */
function readMessages(json) {
  /** @type {{ role: string, parts: Part[] }[]} */
  const messages = parseExactly(json);
  return messages.flatMap(({ role, parts }) => parts.map((part) => readPart(String(role), part)));
}

/** @type {(text: string) => Said[]} */
const readPlain = (text) => [{ speaker: "", text }];

/** @type {Map<string, [string, (value: string) => Said[]]>} */
const READERS = new Map([
  ["gen_ai.system_instructions", ["Prompt", (json) => parseExactly(json).map((/** @type {Part} */ part) => readPart("system", part))]],
  ["gen_ai.input.messages", ["Prompt", readMessages]],
  ["gen_ai.output.messages", ["Reply", readMessages]],
  ["gen_ai.tool.call.arguments", ["Arguments", (json) => readPlain(pretty(parseExactly(json)))]],
  ["gen_ai.tool.call.result", ["Result", readPlain]],
]);

/** @type {(step: Step) => Passage[]} */
export const passagesOf = (step) =>
  (step.attributes ?? []).flatMap(([key, value]) => {
    const reader = READERS.get(key);
    if (!reader) return [];
    const [title, read] = reader;
    let said;
    try {
      said = read(value);
    } catch {
      // Any node may set these attributes, to anything.
      said = readPlain(value);
    }
    return said.map(({ speaker, text }) => ({ title, speaker, text }));
  });

/** @param {Step} step */
export const plainAttributes = (step) => (step.attributes ?? []).filter(([key]) => !READERS.has(key));
