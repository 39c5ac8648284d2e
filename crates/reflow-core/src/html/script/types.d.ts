// What `data.rs` writes, and what the script makes of it.

export interface Data {
  heading: { title: string | null; status: string | null; notes: string[]; resumed: boolean };
  began: number;
  cost: Cost;
  omitted: number;
  steps: Row[];
}

export interface Cost {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens?: number;
  cache_write_tokens?: number;
  reasoning_tokens?: number;
  priced_tokens?: number;
  nanodollars?: number;
}

export interface Hint {
  code: string;
  message: string;
  span?: { start: number; end: number };
}

export interface Row {
  label: string;
  segment?: string;
  kind: "node" | "tool";
  depth: number;
  status: string;
  offset?: number;
  nanos: number;
  attempt?: number;
  cost?: Cost;
  attributes?: [string, string][];
  hints?: Hint[];
  skip_reason?: string;
  error?: { message: string; site?: { path: string } };
  passed_on?: boolean;
}

/** A cost, in the terms that add up. */
export interface Spent {
  tokens: number;
  unpriced: number;
  nanodollars: number;
}

export interface Step extends Row {
  index: number;
  /** One past the last step inside it. */
  end: number;
  parent?: Step;
  /** Where it starts on the time axis. */
  start: number;
  /** With the steps inside it. */
  spent: Spent;
}

/** A way of listing the steps: the whole tree, or what a search found. */
export interface View {
  folded: Set<Step>;
  selected?: Step;
}

export interface Search extends View {
  matches: Set<Step>;
  /** The matches, with the steps around them and inside them. */
  listed: Set<Step>;
}

export interface State {
  whole: View;
  search?: Search;
  /** The text in the search box. */
  query: string;
  zoom?: Step;
  /** The steps that can be scrolled to, in order. */
  rows: Step[];
}

/** One piece of recorded content, such as a message. */
export interface Passage {
  title: string;
  speaker: string;
  text: string;
}
