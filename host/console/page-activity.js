// What all containers are doing.

import { h } from "./dom.js";
import { ACTIVITY } from "./feed.js";
import { streamPanel } from "./stream.js";
import { pageHead } from "./widgets.js";

/** @param {import("./types.js").Visit} visit */
export const activityPage = (visit) => [
  pageHead("Activity"),
  h("div", { class: "card" }, streamPanel(visit, ACTIVITY)),
];
