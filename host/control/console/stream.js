// A live list of entries, with its filters, pause and export.

import { openDetail } from "./detail.js";
import { h, redraw } from "./dom.js";
import { keyOf } from "./entries.js";
import { ACTIVITY, Feed, MAX_ENTRIES } from "./feed.js";
import { filterBar } from "./filters.js";
import { number } from "./format.js";
import { poll } from "./poll.js";
import { Rows } from "./rows.js";
import { visibleJson } from "./text.js";
import {
  badge,
  button,
  code,
  empty,
  loading,
  messageOf,
  muted,
  errorArea,
  toast,
} from "./widgets.js";

/** @import { Entry, PageContext } from "./types.js" */

/** The minimum time between redraws, however fast entries arrive. */
const DRAW_MS = 250;

/**
 * @param {PageContext} context
 * @param {string} route the activity route, or a container's history route
 */
export function streamPanel({ signal, query, isAdmin }, route) {
  const isActivity = route === ACTIVITY;
  const error = errorArea();
  const status = h("span", { class: "status" });
  const blank = h("div");
  const rows = new Rows(isActivity, (entry) => (detail = openDetail(entry, isAdmin)));
  const filters = filterBar(query, isActivity, () => {
    feed = new Feed(route, filters.values(), drawSoon);
    rows.show([]);
    error.show();
    setPaused(false);
    restart();
  });
  const pause = button("Pause", () => setPaused(!isPaused));
  const older = button("Older", showOlder, { hidden: true });

  let feed = new Feed(route, filters.values(), drawSoon);
  /** @type {ReturnType<typeof openDetail> | undefined} */
  let detail;
  let isPaused = false;
  let arrivedWhenShown = 0;
  let drawnAt = -DRAW_MS;
  let timer = 0;

  /** @param {boolean} paused */
  function setPaused(paused) {
    isPaused = paused;
    pause.textContent = paused ? "Resume" : "Pause";
    draw();
  }

  async function showOlder() {
    const requestedFeed = feed;
    setPaused(true);
    try {
      const entries = await feed.before(Math.min(...rows.entries.map((entry) => entry.position)));
      if (requestedFeed !== feed || !isPaused) return;
      if (entries.length === 0) toast("No older entries were found.");
      else {
        rows.show(entries);
        pause.scrollIntoView({ block: "center" });
      }
      draw();
    } catch (failure) {
      toast(messageOf(failure));
    }
  }

  function drawSoon() {
    timer ||= setTimeout(draw, drawnAt + DRAW_MS - performance.now());
  }

  function draw() {
    clearTimeout(timer);
    timer = 0;
    if (signal.aborted) return;
    if (feed.state !== "loading") drawnAt = performance.now();
    const isFrozen = !isPaused && (rows.isInUse || !!detail?.isOpen());
    if (isPaused || isFrozen) {
      rows.show(rows.entries.map((entry) => feed.entries.get(keyOf(entry)) ?? entry));
    } else {
      rows.show([...feed.entries.values()]);
      arrivedWhenShown = feed.arrived;
    }
    // No event fires when the user stops selecting, so check again later.
    if (isFrozen) drawSoon();
    if (feed.state === "live") error.show();
    detail?.update(feed.entries);

    const { state, skipped } = feed;
    const shown = rows.entries.length;
    const waiting = feed.arrived - arrivedWhenShown;
    const isFiltered = Object.values(feed.filters).some(Boolean);
    // A full page can have fewer rows than the limit, because some entries are hidden.
    older.hidden = isActivity || (shown < MAX_ENTRIES / 2 && !isPaused) || shown === 0;
    // A new server has `admin` entries before it has any request.
    const isNew = shown < MAX_ENTRIES / 2 && rows.entries.every(({ kind }) => kind === "admin");
    const isBlank = shown === 0 || (isNew && !isFiltered && state === "live");
    redraw(blank, [isBlank, state, isFiltered], () => isBlank && emptyState(state, isFiltered));
    redraw(status, [state, isPaused, waiting, skipped, shown], () => [
      stateBadge(state, isPaused, waiting),
      muted(`${number(shown)} shown`),
      waiting > 0 && muted(`${number(waiting)} new`),
      skipped > 0 && muted(`${number(skipped)} skipped to keep up`),
    ]);
  }

  const restart = poll(signal, 2000, (signal) => feed.follow(signal), error.show);
  draw();
  const save = button("Export", () => download(rows.entries), { title: "As JSON Lines" });
  return h(
    "div",
    { class: "stream" },
    filters.element,
    error.element,
    h("div", { class: "toolbar" }, status, pause, save),
    rows.element,
    blank,
    h("footer", {}, older),
  );
}

/**
 * @param {Feed["state"]} state
 * @param {boolean} isPaused
 * @param {number} waiting
 */
function stateBadge(state, isPaused, waiting) {
  if (state === "loading") return badge("plain", "Connecting");
  if (state === "disconnected") return badge("warn", "Not connected");
  if (isPaused) return badge("plain", "Paused");
  return waiting > 0 ? badge("plain", "Paused while you select") : badge("good", "Live");
}

/**
 * @param {Feed["state"]} state
 * @param {boolean} isFiltered
 */
function emptyState(state, isFiltered) {
  if (state === "loading") return loading();
  if (state === "disconnected") return empty("Could not load entries");
  if (isFiltered)
    return empty(
      "Nothing matches",
      "Only recent entries are searched. New matches will appear here.",
    );
  const example = code("outbound run --id ID -- COMMAND");
  return empty("No requests yet", "Requests appear here live. Try ", example, ".");
}

/** @param {Entry[]} entries */
function download(entries) {
  const lines = entries.map((entry) => `${visibleJson(entry)}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  h("a", { href, download: "outbound-entries.jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
