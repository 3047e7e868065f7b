// The approvals. One that is decided stays in its place, so that no other moves under the pointer.

import { call, hasStatus, path } from "./api.js";
import { approvalCard } from "./approval.js";
import { fill, h } from "./dom.js";
import { pager } from "./pager.js";
import { poll } from "./poll.js";
import { keepInAddress } from "./routes.js";
import { button, code, empty, field, form, input, loading } from "./widgets.js";
import { pageHead, problem, select } from "./widgets.js";

/** @import { Approval, Page, Visit } from "./types.js" */

const STATES = {
  Pending: "pending",
  Granted: "granted",
  Denied: "denied",
  Spent: "spent",
  Revoked: "revoked",
  Expired: "expired",
};
const ENDED = ["spent", "revoked", "expired"];
const PAGE = 20;
const MOST_CARDS = 100;

/**
 * @param {Visit} visit
 * @param {() => unknown} decided
 */
export function approvalsPage({ signal, query, isAdmin }, decided) {
  /** @type {Map<string, ReturnType<typeof approvalCard>>} */
  const cards = new Map();
  const error = problem();
  const list = h("div", { class: "approvals" });
  const blank = h("div", { class: "card" }, loading());
  const full = h("p", { class: "caution", hidden: true }, "There are more. Clear these first.");
  const pages = pager(startOver);
  const state = select(STATES, query.get("state") ?? "pending");
  const container = input({ value: query.get("container") ?? "", placeholder: "any" });
  const clear = button("Clear decided", startOver);
  const chosen = () => ({ state: state.value, container: container.value.trim() });
  let filters = chosen();

  function startOver() {
    cards.clear();
    fill(list);
    void refresh();
  }

  function filter() {
    if (JSON.stringify(filters) === JSON.stringify(chosen())) return;
    keepInAddress((filters = chosen()));
    pages.rewind();
    startOver();
  }

  /** @param {Approval} approval */
  function add(approval) {
    const card = approvalCard(approval, isAdmin, () => [refresh(), decided()]);
    cards.set(approval.id, card);
    list.append(card.element);
  }

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const query = { ...filters, limit: PAGE, after: pages.after() };
    /** @type {Page<Approval>} */
    const page = await call("GET", "/approvals", { query, signal });
    for (const approval of page.items) {
      if (cards.has(approval.id)) cards.get(approval.id)?.show(approval);
      else if (cards.size < MOST_CARDS) add(approval);
    }
    pages.show(page.next);
    full.hidden = page.items.every(({ id }) => cards.has(id));
    blank.hidden = cards.size > 0;
    const guard = code("requireApproval");
    fill(
      blank,
      empty(`No ${filters.state} approvals`, "A guard such as ", guard, " asks for them."),
    );

    for (const [id, card] of cards) {
      if (ENDED.includes(card.current().state) || page.items.some((item) => item.id === id))
        continue;
      /** @type {Approval} */
      const approval = await call("GET", path`/approvals/${id}`, { signal }).catch((failure) => {
        if (!hasStatus(failure, 404)) throw failure;
        return { ...card.current(), state: "expired" };
      });
      card.show(approval);
    }
  }
  const refresh = poll(signal, 2000, load, error.show);

  return [
    pageHead("Approvals", clear),
    form(
      { class: "filters", role: "search", change: filter },
      filter,
      field("State", state),
      field("Container", container),
    ),
    error.element,
    list,
    blank,
    full,
    pages.element,
  ];
}
