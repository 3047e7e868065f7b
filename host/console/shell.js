// The frame around the pages, for one who is signed in.

import { call } from "./api.js";
import { closeDialogs } from "./dialog.js";
import { byId, fill, h } from "./dom.js";
import { activityPage } from "./page-activity.js";
import { approvalsPage } from "./page-approvals.js";
import { containerPage } from "./page-container.js";
import { containersPage } from "./page-containers.js";
import { handlersPage } from "./page-handlers.js";
import { poll } from "./poll.js";
import { currentRoute } from "./routes.js";
import { button, code, empty, muted, pageHead } from "./widgets.js";

/** @import { Approval, Caller, Page, Visit } from "./types.js" */

/** @type {Record<string, string[]>} the pages of each scope; the first is its home */
const PAGES = {
  admin: ["Activity", "Containers", "Approvals", "Handlers"],
  read: ["Activity", "Containers", "Handlers"],
  approver: ["Approvals"],
};

/**
 * @param {Caller} caller
 * @param {AbortSignal} signal is aborted at sign-out
 * @param {() => unknown} signOut
 */
export function showShell({ name, scope }, signal, signOut) {
  const titles = PAGES[scope] ?? [];
  const waiting = h("span", { class: "count" });
  const links = titles.map((title) =>
    h("a", { href: `#/${title.toLowerCase()}` }, title, title === "Approvals" && waiting),
  );
  fill(byId("pages"), links);
  const who = muted(h("span", { class: "name" }, `${name} · `), scope);
  fill(byId("caller"), who, button("Sign out", signOut, { class: "small" }));

  /** @param {AbortSignal} signal */
  async function count(signal) {
    const query = { state: "pending", limit: 9 };
    /** @type {Page<Approval>} */
    const { items, next } = await call("GET", "/approvals", { query, signal });
    fill(waiting, items.length > 0 && `${items.length}${next === null ? "" : "+"}`);
  }
  const forget = (/** @type {unknown} */ error) => error && fill(waiting);
  const recount = titles.includes("Approvals") ? poll(signal, 5000, count, forget) : () => {};

  /** @type {(title: string | undefined, id: string, visit: Visit) => HTMLElement[]} */
  function render(title, id, visit) {
    if (title === "Activity") return activityPage(visit);
    if (title === "Containers") return id ? containerPage(visit, id) : containersPage(visit);
    if (title === "Approvals") return approvalsPage(visit, recount);
    if (title === "Handlers") return handlersPage(visit);
    const advice = ["Its scope is ", code(scope), ". Sign in as admin, read or approver."];
    return [pageHead("Nothing to show"), empty("This token is not for the console", ...advice)];
  }

  let leaving = new AbortController();
  function show() {
    leaving.abort();
    leaving = new AbortController();
    closeDialogs();
    const route = currentRoute();
    const asked = titles.find((title) => title.toLowerCase() === route.page);
    const title = asked ?? titles[0];
    if (title && !asked) history.replaceState(null, "", `#/${title.toLowerCase()}`);
    const { id, query } = currentRoute();
    links.forEach((link, index) => (link.ariaCurrent = titles[index] === title ? "page" : null));
    fill(
      byId("view"),
      render(title, id, { signal: leaving.signal, query, isAdmin: scope === "admin" }),
    );
    const heading = document.querySelector("h1");
    document.title = `${heading?.textContent} · outbound`;
    heading?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("hashchange", show, { signal });
  signal.addEventListener("abort", () => {
    leaving.abort();
    closeDialogs();
    for (const id of ["pages", "caller", "view", "toast"]) fill(byId(id));
  });
  show();
}
