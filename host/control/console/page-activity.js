// The live activity of all containers, and the entries of a run that has ended.

import { h } from "./dom.js";
import { ACTIVITY } from "./feed.js";
import { streamPanel } from "./stream.js";
import { pageHead } from "./widgets.js";

/** @param {import("./types.js").PageContext} context */
export const activityPage = (context) => [
  pageHead("Activity"),
  h("div", { class: "card" }, streamPanel(context, ACTIVITY)),
];

/**
 * @param {import("./types.js").PageContext} context
 * @param {import("./run.js").RunRecord} record
 */
export const endedPage = (context, record) => [
  pageHead("Activity"),
  record.isPartial &&
    h(
      "p",
      { class: "caution" },
      "Some earlier entries are missing. To keep them all, run with --record FILE.",
    ),
  h("div", { class: "card" }, streamPanel(context, record)),
];
