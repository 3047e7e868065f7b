// A live list of entries, with its filters, pause and export.

import { openDetail } from "./detail.js";
import { h, redraw } from "./dom.js";
import { keyOf } from "./entries.js";
import { ACTIVITY, Feed, KEPT } from "./feed.js";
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
  problem,
  toast,
} from "./widgets.js";

/** @import { Entry, Visit } from "./types.js" */

/** However fast entries come, the page is drawn no more often than this. */
const DRAW_MS = 250;

/**
 * @param {Visit} visit
 * @param {string} route of all containers' activity, or of one's history
 */
export function streamPanel({ signal, query, isAdmin }, route) {
  const isOfAll = route === ACTIVITY;
  const error = problem();
  const status = h("span", { class: "status" });
  const blank = h("div");
  const rows = new Rows(isOfAll, (entry) => (detail = openDetail(entry, isAdmin)));
  const filters = filterBar(query, isOfAll, () => {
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

  /** @param {boolean} wanted */
  function setPaused(wanted) {
    isPaused = wanted;
    pause.textContent = wanted ? "Resume" : "Pause";
    draw();
  }

  async function showOlder() {
    const asked = feed;
    setPaused(true);
    try {
      const entries = await feed.before(Math.min(...rows.entries.map((entry) => entry.position)));
      if (asked !== feed || !isPaused) return;
      if (entries.length === 0) toast("Nothing older was found.");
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
    const isHeld = !isPaused && (rows.isInUse || !!detail?.isOpen());
    if (isPaused || isHeld) {
      rows.show(rows.entries.map((entry) => feed.entries.get(keyOf(entry)) ?? entry));
    } else {
      rows.show([...feed.entries.values()]);
      arrivedWhenShown = feed.arrived;
    }
    // No event says that a hold has ended.
    if (isHeld) drawSoon();
    if (feed.state === "live") error.show();
    detail?.update(feed.entries);

    const { state, skipped } = feed;
    const shown = rows.entries.length;
    const waiting = feed.arrived - arrivedWhenShown;
    const isFiltered = Object.values(feed.filters).some(Boolean);
    // Some of a full page may have been entries that are not shown.
    older.hidden = isOfAll || (shown < KEPT / 2 && !isPaused) || shown === 0;
    // A new server has `admin` entries before it has any request.
    const isNew = shown < KEPT / 2 && rows.entries.every(({ kind }) => kind === "admin");
    const isBlank = shown === 0 || (isNew && !isFiltered && state === "live");
    redraw(blank, [isBlank, state, isFiltered], () => isBlank && nothing(state, isFiltered));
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
  if (state === "broken") return badge("warn", "Not connected");
  if (isPaused) return badge("plain", "Paused");
  return waiting > 0 ? badge("plain", "Held while you pick") : badge("good", "Live");
}

/**
 * @param {Feed["state"]} state
 * @param {boolean} isFiltered
 */
function nothing(state, isFiltered) {
  if (state === "loading") return loading();
  if (state === "broken") return empty("No entries could be loaded");
  if (isFiltered)
    return empty(
      "Nothing matches",
      "Only recent entries are searched. New matches will appear here.",
    );
  const example = code("outbound run --id ID -- COMMAND");
  return empty("No requests yet", "They appear as they are made, as by ", example, ".");
}

/** @param {Entry[]} entries */
function download(entries) {
  const lines = entries.map((entry) => `${visibleJson(entry)}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  h("a", { href, download: "outbound-entries.jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
