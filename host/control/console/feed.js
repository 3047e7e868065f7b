// Holds the newest entries of a stream. This module does not touch the DOM.

import { call, send } from "./api.js";
import { isShown, keyOf } from "./entries.js";
import { readEvents } from "./events.js";

/** @import { Query } from "./api.js" */
/** @import { Entry, Page } from "./types.js" */

export const ACTIVITY = "/activity";
export const MAX_ENTRIES = 200;

export class Feed {
  /** @type {Map<string, Entry>} oldest first */
  entries = new Map();
  /** @type {"loading" | "live" | "disconnected"} */
  state = "loading";
  /** The number of operations received from the stream. */
  arrived = 0;
  /** The number of entries that the server skipped because this reader was too far behind. */
  skipped = 0;

  /**
   * @param {string} route
   * @param {Query} filters
   * @param {() => void} changed
   */
  constructor(route, filters, changed) {
    this.route = route;
    this.filters = filters;
    this.changed = changed;
  }

  /**
   * Loads the newest entries, then follows new ones until the stream ends.
   * @param {AbortSignal} signal
   */
  async follow(signal) {
    // A `pending` filter would hide the entry that completes an operation, so follow without it.
    // The first page of the activity needs the same treatment, because only a container's history
    // omits the admissions of completed operations.
    const followed = this.#wantsPending ? { ...this.filters, state: null } : this.filters;
    const first =
      this.#wantsPending && this.route === ACTIVITY
        ? { ...followed, last: 1000 }
        : { ...this.filters, last: MAX_ENTRIES };
    try {
      /** @type {Page<Entry>} */
      const page = await call("GET", this.route, { query: first, signal });
      this.entries.clear();
      for (const entry of page.items) this.#add(entry);
      [this.state, this.skipped] = ["live", 0];
      this.changed();

      const query = { ...followed, follow: true, after: page.cursor };
      await readEvents(await send("GET", this.route, { query, signal }), (name, data) => {
        if (name === "skipped") this.skipped += JSON.parse(data).count;
        else if (this.#add(JSON.parse(data))) this.arrived += 1;
        this.changed();
      });
    } finally {
      if (!signal.aborted) this.state = "disconnected";
      this.changed();
    }
  }

  /**
   * Fetches the entries of a container's history before `position`, oldest first.
   * @param {number} position
   */
  async before(position) {
    /** @type {Page<Entry>} */
    const page = await call("GET", this.route, {
      query: { ...this.filters, last: MAX_ENTRIES, before: position },
    });
    return page.items.filter(isShown);
  }

  get #wantsPending() {
    return this.filters.state === "pending";
  }

  /**
   * Returns whether the entry starts a new operation.
   * @param {Entry} entry
   */
  #add(entry) {
    const key = keyOf(entry);
    if (!isShown(entry) || (this.#wantsPending && entry.state !== "pending")) {
      this.entries.delete(key);
      return false;
    }
    const isNew = !this.entries.has(key);
    this.entries.set(key, entry);
    const [oldest = ""] = this.entries.keys();
    if (this.entries.size > MAX_ENTRIES) this.entries.delete(oldest);
    return isNew;
  }
}
