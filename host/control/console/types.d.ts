// Types for the console's JSDoc comments. Browsers never load this file.

export type * from "../../../clients/typescript/src/generated.js";

export interface Page<Item> {
  items: Item[];
  next: string | number | null;
  cursor?: string | number;
}

/** The argument of each page. `signal` is aborted when the user leaves the page. */
export interface PageContext {
  signal: AbortSignal;
  query: URLSearchParams;
  isAdmin: boolean;
}
