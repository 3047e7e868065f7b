// The containers, a page at a time.

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { when } from "./format.js";
import { pager } from "./pager.js";
import { poll } from "./poll.js";
import { containerAddress, containerLink, keepInAddress } from "./routes.js";
import { badge, code, empty, field, form, input, loading } from "./widgets.js";
import { pageHead, problem, table } from "./widgets.js";

/** @import { Listed, Page, Visit } from "./types.js" */

/** @param {Listed} container */
export const conditionOf = ({ locked, blocked, attached }) => [
  locked && badge("bad", "locked down"),
  blocked ? badge("bad", "blocked") : attached && badge("good", "attached"),
];

/** @param {Listed} container */
export const labelsOf = ({ labels }) =>
  h(
    "ul",
    { class: "chips", "aria-label": "Labels" },
    Object.entries(labels).map(([key, value]) => h("li", {}, code(`${key}=${value}`))),
  );

/** @param {Visit} visit */
export function containersPage({ signal, query }) {
  const error = problem();
  const list = h("div", {}, loading());
  const pages = pager(() => refresh());
  let wanted = query.get("label") ?? "";
  const label = input({ value: wanted, placeholder: "KEY=VALUE" });
  const id = input({ placeholder: "ID, then Enter" });

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const query = { label: wanted, limit: 50, after: pages.after() };
    /** @type {Page<Listed>} */
    const page = await call("GET", "/containers", { query, signal });
    pages.show(page.next);
    redraw(list, [page.items, wanted], () => listing(page.items, wanted !== ""));
  }
  const refresh = poll(signal, 3000, load, error.show);

  function filter() {
    if (wanted === label.value.trim()) return;
    wanted = label.value.trim();
    keepInAddress({ label: wanted });
    pages.rewind();
    void refresh();
  }
  const open = () => id.value.trim() && location.assign(containerAddress(id.value.trim()));

  const filters = h(
    "div",
    { class: "filters" },
    form({ change: filter }, filter, field("Label", label)),
    form({}, open, field("Go to", id)),
  );
  return [
    pageHead("Containers"),
    h("div", { class: "card" }, filters, error.element, list, pages.element),
  ];
}

/**
 * @param {Listed[]} containers
 * @param {boolean} isFiltered
 */
function listing(containers, isFiltered) {
  if (containers.length === 0) {
    return isFiltered
      ? empty("No container has that label")
      : empty("No containers", "Make one with ", code("outbound container create ID"), ".");
  }
  const rows = containers.map((container) => [
    h("div", { class: "marks" }, containerLink(container.id), conditionOf(container)),
    labelsOf(container),
    when(container.createdAt),
  ]);
  return table(["Container", "Labels", "Created"], rows);
}
