// The page's address, which is all in the fragment.

import { path, search } from "./api.js";
import { h } from "./dom.js";

export function currentRoute() {
  const [, route = "", query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [page = "", id = ""] = route.split("/");
  // An ID has no character that needs encoding.
  return { page, id, query: new URLSearchParams(query) };
}

/**
 * Has a reload bring back `query`, without visiting the page again.
 * @param {import("./api.js").Query} query
 */
export function keepInAddress(query) {
  history.replaceState(null, "", `${location.hash.split("?")[0]}${search(query)}`);
}

/** @param {string} id */
export const containerAddress = (id) => path`#/containers/${id}`;

/** @param {string} id */
export const containerLink = (id) => h("a", { href: containerAddress(id), "data-key": id }, id);
