// Types for the console's JSDoc comments. Browsers never load this file.

import type { Query } from "./api.js";
import type { Entry } from "../../../clients/typescript/src/generated.js";

export type * from "../../../clients/typescript/src/generated.js";

export interface Page<Item> {
  items: Item[];
  next: string | number | null;
}

/** The reply to a history route with `last`. */
export interface EntryPage {
  items: Entry[];
  offsets: number[];
  previous: number | null;
  cursor: string;
}

/** An entry, and its offset in the log that it was read from. */
export interface Item {
  entry: Entry;
  offset: number;
}

/** Entries that the page keeps itself. */
export interface SavedEntries {
  page(query: Query): EntryPage;
}

/** The argument of each page. `signal` is aborted when the user leaves the page. */
export interface PageContext {
  signal: AbortSignal;
  query: URLSearchParams;
  isAdmin: boolean;
}
