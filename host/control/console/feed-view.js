// The rows of a feed as they were at one moment. While the list is paused, its operations still get
// their outcomes, and new ones are counted.

import { keyOf } from "./entries.js";
import { endsOperationFrom } from "./feed.js";

/** @import { Feed } from "./feed.js" */
/** @import { Entry } from "./types.js" */

export class FeedView {
  /** The number of rows that have arrived since. */
  arrived = 0;
  /** Whether the feed has skipped entries since. */
  isBehind = false;
  /** @type {Map<string, Entry>} the outcomes of the operations that were pending */
  #outcomes = new Map();
  /** @type {Set<string> | undefined} */
  #settled;
  #feed;
  #rows;
  #clockMs;
  /** The operations that must not be counted again. */
  #counted;

  /** @param {Feed} feed */
  constructor(feed) {
    this.#feed = feed;
    this.#rows = [...feed.items.values()].map(({ entry }) => entry);
    this.#clockMs = feed.clockMs;
    this.#counted = new Set(feed.items.keys());
    this.previous = feed.previous;
  }

  /** Oldest first. */
  get entries() {
    return this.#rows.map((entry) => this.#outcomes.get(keyOf(entry)) ?? entry);
  }

  /** @param {Entry} entry the feed's next entry */
  add(entry) {
    const key = keyOf(entry);
    if (endsOperationFrom(entry, this.#clockMs)) this.#outcomes.set(key, entry);
    if (!this.#counted.delete(key) && this.#feed.shows(entry)) this.arrived += 1;
    if (entry.state === "pending") this.#counted.add(key);
  }

  /**
   * Moves to the page before this one. Returns false, and keeps its rows, if it found nothing.
   * @param {AbortSignal} signal
   */
  async showOlder(signal) {
    const ended = this.#rows.filter(({ state }) => state !== "pending").map(keyOf);
    this.#settled ??= new Set([...this.#feed.settled, ...ended]);
    while (this.previous !== null) {
      const { items, previous } = await this.#feed.page(this.previous, this.#settled, signal);
      this.previous = previous;
      if (items.length === 0) continue;
      this.#rows = items.map(({ entry }) => entry);
      return true;
    }
    return false;
  }
}
