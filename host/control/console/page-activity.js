// The live activity of all containers.

import { h } from "./dom.js";
import { ACTIVITY } from "./feed.js";
import { streamPanel } from "./stream.js";
import { pageHead } from "./widgets.js";

/** @param {import("./types.js").PageContext} context */
export const activityPage = (context) => [
  pageHead("Activity"),
  h("div", { class: "card" }, streamPanel(context, ACTIVITY)),
];
