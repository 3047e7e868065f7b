// Holds the newest entries of a stream, in the order of the log. This module does not touch the DOM.

import { call } from "./api.js";
import { isShown, keyOf } from "./entries.js";
import { readEvents } from "./events.js";

/** @import { Query } from "./api.js" */
/** @import { Entry, EntryPage, Item, SavedEntries } from "./types.js" */

export const ACTIVITY = "/activity";
export const MAX_ROWS = 200;
/** An operation can have two entries, and some entries are not shown. */
const PAGE_SIZE = 2 * MAX_ROWS;
/** The most calls for one page of rows. */
const MAX_CALLS = 10;
/** After a reconnect, the feed catches up on at most this many positions. */
const MAX_BACKLOG = 20_000;

export class Feed {
  /** @type {Map<string, Item>} oldest first */
  items = new Map();
  /** @type {number | null} the `before` of the entries that are older than `items` */
  previous = null;
  /** @type {Set<string>} operations that have ended, although an older entry may say `pending` */
  settled = new Set();
  /** @type {"loading" | "live" | "disconnected"} */
  state = "loading";
  /** The server's clock at the newest entry. */
  clockMs = 0;
  /** No operation that is older than `items` opened after this time. */
  #previousMs = 0;
  /** @type {number | undefined} */
  #cursor;

  /**
   * @param {string | SavedEntries} source a route, or the entries of a run that has ended
   * @param {Query} filters
   * @param {object} on
   * @param {() => void} on.change
   * @param {(entry: Entry) => void} on.entry called with each entry of the stream
   * @param {() => void} on.skip called when the feed has jumped to the newest entries
   */
  constructor(source, filters, on) {
    this.source = source;
    this.filters = filters;
    this.on = on;
  }

  /**
   * Loads the newest entries or catches up, then follows new ones until the stream ends.
   * @param {AbortSignal} signal
   */
  async follow(signal) {
    try {
      await this.#connect(signal);
      this.state = "live";
      this.on.change();
      if (typeof this.source !== "string") return;
      const query = { ...this.#withOutcomes, after: this.#cursor };
      await readEvents(this.source, query, signal, (name, data, offset) => {
        if (name === "") this.#add({ entry: JSON.parse(data), offset });
        else if (name === "skipped") {
          [this.items, this.previous, this.#cursor] = [new Map(), offset + 1, offset];
          this.on.skip();
        }
        this.on.change();
      });
    } finally {
      if (!signal.aborted) this.state = "disconnected";
      this.on.change();
    }
  }

  /**
   * Fetches one page of rows, oldest first.
   * @param {number | null} before null for the newest
   * @param {Set<string>} settled the operations that ended in newer entries; this adds to it
   * @param {AbortSignal} [signal]
   */
  async page(before, settled, signal) {
    /** @type {Item[]} */
    const items = [];
    // Only a container's history omits the pending entries of operations that have ended.
    const filters = this.source === ACTIVITY ? this.#withOutcomes : this.filters;
    let [cursor, clockMs] = [0, 0];
    for (let calls = 0; calls < MAX_CALLS; calls++) {
      const query = { ...filters, last: PAGE_SIZE, before };
      /** @type {EntryPage} */
      const page =
        typeof this.source === "string"
          ? await call("GET", this.source, { query, signal })
          : this.source.page(query);
      cursor = Math.max(cursor, Number(page.cursor));
      before = page.previous;
      for (const [index, entry] of [...page.items.entries()].reverse()) {
        const offset = page.offsets[index] ?? 0;
        clockMs = Math.max(clockMs, entry.clockMs);
        if (entry.state !== "pending") settled.add(keyOf(entry));
        else if (settled.has(keyOf(entry))) continue;
        if (!this.shows(entry)) continue;
        if (items.length === MAX_ROWS) return { items, previous: offset + 1, cursor, clockMs };
        items.unshift({ entry, offset });
      }
      // The server searches only so far in one call, and so a short page ends the search.
      if (before === null || page.items.length < PAGE_SIZE) break;
    }
    return { items, previous: before, cursor, clockMs };
  }

  /** @param {Entry} entry */
  shows(entry) {
    return isShown(entry) && (!this.#wantsPending || entry.state === "pending");
  }

  get #wantsPending() {
    return this.filters.state === "pending";
  }

  /** The filters, without a `pending` that would hide the entry that ends an operation. */
  get #withOutcomes() {
    return this.#wantsPending ? { ...this.filters, state: null } : this.filters;
  }

  /** @param {AbortSignal} signal */
  async #connect(signal) {
    const settled = new Set();
    const page = await this.page(null, settled, signal);
    if (this.#cursor !== undefined) {
      const backlog = page.cursor - this.#cursor;
      if (backlog >= 0 && backlog <= MAX_BACKLOG) return;
      this.on.skip();
    }
    this.items = new Map(page.items.map((item) => [keyOf(item.entry), item]));
    [this.previous, this.settled, this.#cursor] = [page.previous, settled, page.cursor];
    this.clockMs = this.#previousMs = page.clockMs;
  }

  /** @param {Item} item */
  #add(item) {
    const [{ entry, offset }, key] = [item, keyOf(item.entry)];
    [this.#cursor, this.clockMs] = [offset, Math.max(this.clockMs, entry.clockMs)];
    this.on.entry(entry);
    this.items.delete(key);
    if (this.shows(entry)) this.items.set(key, item);
    else if (endsOperationFrom(entry, this.#previousMs)) this.settled.add(key);
    const [oldest] = this.items.values();
    if (oldest && this.items.size > MAX_ROWS) {
      this.items.delete(keyOf(oldest.entry));
      [this.previous, this.#previousMs] = [oldest.offset + 1, oldest.entry.clockMs];
    }
  }
}

/**
 * Whether `entry` is the outcome of an operation that was open by the time `clockMs`.
 * @param {Entry} entry
 * @param {number} clockMs
 */
export const endsOperationFrom = ({ state, opened }, clockMs) =>
  state !== "pending" && opened.position > 0 && opened.clockMs <= clockMs;
