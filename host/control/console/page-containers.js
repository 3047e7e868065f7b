// The paged list of containers.

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { shortTime } from "./format.js";
import { pager } from "./pager.js";
import { poll } from "./poll.js";
import { containerUrl, containerLink, storeInUrl } from "./routes.js";
import { badge, code, empty, field, form, input, loading } from "./widgets.js";
import { pageHead, errorArea, table } from "./widgets.js";

/** @import { ContainerSummary, Page, PageContext } from "./types.js" */

/** @param {ContainerSummary} container */
export const statusBadges = ({ locked, blocked, attached }) => [
  locked && badge("bad", "locked down"),
  blocked ? badge("bad", "blocked") : attached && badge("good", "attached"),
];

/** @param {ContainerSummary} container */
export const labelsOf = ({ labels }) =>
  h(
    "ul",
    { class: "chips", "aria-label": "Labels" },
    Object.entries(labels).map(([key, value]) => h("li", {}, code(`${key}=${value}`))),
  );

/** @param {PageContext} context */
export function containersPage({ signal, query }) {
  const error = errorArea();
  const list = h("div", {}, loading());
  const pages = pager(() => refresh());
  let labelFilter = query.get("label") ?? "";
  const label = input({ value: labelFilter, placeholder: "KEY=VALUE, KEY=VALUE" });
  const id = input({ placeholder: "ID, then Enter" });

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<void>}
   */
  async function load(signal) {
    // A value may contain spaces and commas, so split only before another key.
    const query = {
      label: labelFilter.split(/[\s,]+(?=[^\s,=]+=)/),
      limit: 50,
      after: pages.after(),
    };
    /** @type {Page<ContainerSummary>} */
    const page = await call("GET", "/containers", { query, signal });
    if (page.items.length === 0 && pages.after() !== undefined) {
      pages.rewind();
      return load(signal);
    }
    pages.show(page.next);
    redraw(list, [page.items, labelFilter], () => listing(page.items, labelFilter !== ""));
  }
  const refresh = poll(signal, 3000, load, error.show);

  function filter() {
    if (labelFilter === label.value.trim()) return;
    labelFilter = label.value.trim();
    storeInUrl({ label: labelFilter });
    pages.rewind();
    void refresh();
  }
  const open = () => id.value.trim() && location.assign(containerUrl(id.value.trim()));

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
 * @param {ContainerSummary[]} containers
 * @param {boolean} isFiltered
 */
function listing(containers, isFiltered) {
  if (containers.length === 0) {
    return isFiltered
      ? empty("No container matches")
      : empty("No containers", "Create one with ", code("outbound container create ID"), ".");
  }
  const rows = containers.map((container) => [
    h("div", { class: "inline" }, containerLink(container.id), statusBadges(container)),
    labelsOf(container),
    shortTime(container.createdAt),
  ]);
  return table(["Container", "Labels", "Created"], rows);
}
