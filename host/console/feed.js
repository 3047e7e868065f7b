// The newest entries of a stream. Nothing here touches the page.

import { call, send } from "./api.js";
import { isShown, keyOf } from "./entries.js";
import { readEvents } from "./events.js";

/** @import { Query } from "./api.js" */
/** @import { Entry, Page } from "./types.js" */

export const ACTIVITY = "/activity";
export const KEPT = 200;

export class Feed {
  /** @type {Map<string, Entry>} oldest first */
  entries = new Map();
  /** @type {"loading" | "live" | "broken"} */
  state = "loading";
  /** The operations that have come by the stream. */
  arrived = 0;
  /** The entries that the host left out, as this reader was too far behind. */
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
   * Loads the newest entries, and follows what comes after them until the stream ends.
   * @param {AbortSignal} signal
   */
  async follow(signal) {
    // The outcome that ends a pending operation would not pass a filter for pending ones. Only a
    // container's history leaves out the admissions that have had theirs.
    const followed = this.#wantsPending ? { ...this.filters, state: null } : this.filters;
    const first =
      this.#wantsPending && this.route === ACTIVITY
        ? { ...followed, last: 1000 }
        : { ...this.filters, last: KEPT };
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
      if (!signal.aborted) this.state = "broken";
      this.changed();
    }
  }

  /**
   * The entries of a container's history that come before `position`, oldest first.
   * @param {number} position
   */
  async before(position) {
    /** @type {Page<Entry>} */
    const page = await call("GET", this.route, {
      query: { ...this.filters, last: KEPT, before: position },
    });
    return page.items.filter(isShown);
  }

  get #wantsPending() {
    return this.filters.state === "pending";
  }

  /**
   * Returns whether it is a new operation.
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
    if (this.entries.size > KEPT) this.entries.delete(oldest);
    return isNew;
  }
}
