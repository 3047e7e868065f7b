// One container: its traffic, timeline, budgets, policy and history.

import { askToAllow } from "./allow.js";
import { call, hasStatus, path } from "./api.js";
import { hostChart, trafficChart } from "./charts.js";
import { openDetail } from "./detail.js";
import { h, redraw } from "./dom.js";
import { askToLift, askToLock } from "./lockdown.js";
import { conditionOf, labelsOf } from "./page-containers.js";
import { policyOf } from "./policy.js";
import { poll } from "./poll.js";
import { streamPanel } from "./stream.js";
import { budgetList, timeline } from "./timeline.js";
import { badge, button, card, empty, loading, pageHead, problem, rowButton } from "./widgets.js";

/** @import { Container, Overview, Visit } from "./types.js" */

/**
 * @param {Visit} visit
 * @param {string} id
 */
export function containerPage(visit, id) {
  const { isAdmin } = visit;
  const route = path`/containers/${id}`;
  const error = problem();
  const [marks, controls] = [h("div", { class: "marks grow" }), h("div")];
  const part = () => h("div", {}, loading());
  const [traffic, hosts, denials] = [part(), part(), part()];
  const [moments, budgets, policy] = [part(), part(), part()];
  const back = h("a", { href: "#/containers" }, "See those that there are.");
  const missing = h("div", { class: "card", hidden: true }, empty("No such container", back));
  const content = h(
    "div",
    { class: "board" },
    h(
      "div",
      {},
      card("Traffic", traffic),
      h("div", { class: "pair" }, card("By host", hosts), card("Denials by host", denials)),
    ),
    h("div", {}, card("Budgets", budgets), card("Timeline", moments)),
    card("Policy", policy),
    card("History", streamPanel(visit, `${route}/history`)),
  );
  let isTainted = false;

  /** @param {AbortSignal} signal */
  async function load(signal) {
    /** @type {[Promise<Container>, Promise<Overview>]} */
    const calls = [call("GET", route, { signal }), call("GET", `${route}/overview`, { signal })];
    // A lockdown is shown and offered even if the history cannot be read.
    const [container, overview] = await Promise.all([calls[0].then(drawContainer), calls[1]]);
    isTainted = overview.taints.some((taint) => taint.cause || taint.incomplete);
    drawMarks(container);
    drawOverview(container, overview);
  }

  /** @param {Container} container */
  function drawContainer(container) {
    const { createdAt, etag, allowances, locked } = container;
    drawMarks(container);
    redraw(policy, [createdAt, etag, allowances], () => policyOf(container, isAdmin, refresh));
    redraw(controls, locked, () => {
      if (!isAdmin) return null;
      const key = { "data-key": "lockdown" };
      return locked
        ? button("Lift the lockdown…", () => askToLift(id, refresh), key)
        : button("Lock down…", () => askToLock(id, refresh), { ...key, class: "drastic" });
    });
    return container;
  }

  /** @param {Container} container */
  function drawMarks(container) {
    const { locked, blocked, attached, labels } = container;
    redraw(marks, [locked, blocked, attached, isTainted, labels], () => [
      ...conditionOf(container),
      isTainted && badge("warn", "tainted"),
      labelsOf(container),
    ]);
  }

  /**
   * @param {Container} container
   * @param {Overview} overview
   */
  function drawOverview({ createdAt }, overview) {
    const busiest = overview.traffic.hosts;
    const denied = busiest
      .filter((counts) => counts.denied > 0)
      .map((counts) => ({ ...counts, allowed: 0, failed: 0 }));
    /** @param {string} host */
    const allow = (host) =>
      isAdmin && rowButton("Allow", host, () => askToAllow(id, host, refresh));
    redraw(traffic, overview.traffic, () => trafficChart(overview.traffic));
    redraw(hosts, busiest, () => hostChart(busiest, "No host has been asked for."));
    redraw(denials, denied, () => hostChart(denied, "None among the busiest hosts.", allow));
    redraw(budgets, overview.budgets, () => budgetList(overview.budgets));
    redraw(moments, [overview.milestones, overview.taints, createdAt], () =>
      timeline(overview, createdAt, (entry) => openDetail(entry, isAdmin)),
    );
  }

  const refresh = poll(visit.signal, 4000, load, (failure) => {
    const isMissing = hasStatus(failure, 404);
    content.hidden = marks.hidden = controls.hidden = isMissing;
    missing.hidden = !isMissing;
    error.show(isMissing ? undefined : failure);
  });
  return [pageHead(id, marks, controls), error.element, missing, content];
}
