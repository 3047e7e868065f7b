// One container: its traffic, timeline, budgets, policy and history.

import { askToAllow } from "./allow.js";
import { call, hasStatus, path } from "./api.js";
import { hostChart, trafficChart } from "./charts.js";
import { openDetail } from "./detail.js";
import { h, redraw } from "./dom.js";
import { askToLift, askToLock } from "./lockdown.js";
import { statusBadges, labelsOf } from "./page-containers.js";
import { policyOf } from "./policy.js";
import { poll } from "./poll.js";
import { streamPanel } from "./stream.js";
import { budgetList, timeline } from "./timeline.js";
import { badge, button, card, empty, loading, pageHead, errorArea, rowButton } from "./widgets.js";

/** @import { ContainerInfo, Overview, PageContext } from "./types.js" */

/**
 * @param {PageContext} context
 * @param {string} id
 */
export function containerPage(context, id) {
  const { isAdmin } = context;
  const route = path`/containers/${id}`;
  const error = errorArea();
  const [badges, controls] = [h("div", { class: "inline grow" }), h("div")];
  const placeholder = () => h("div", {}, loading());
  const [traffic, hosts, denials] = [placeholder(), placeholder(), placeholder()];
  const [milestones, budgets, policy] = [placeholder(), placeholder(), placeholder()];
  const back = h("a", { href: "#/containers" }, "View all containers.");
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
    h("div", {}, card("Budgets", budgets), card("Timeline", milestones)),
    card("Policy", policy),
    card("History", streamPanel(context, `${route}/history`)),
  );
  let isTainted = false;

  /** @param {AbortSignal} signal */
  async function load(signal) {
    /** @type {[Promise<ContainerInfo>, Promise<Overview>]} */
    const calls = [call("GET", route, { signal }), call("GET", `${route}/overview`, { signal })];
    // Draw the container first, so that the lockdown controls work even if the history cannot be
    // read.
    const [container, overview] = await Promise.all([calls[0].then(drawContainer), calls[1]]);
    isTainted = overview.taints.some((taint) => taint.cause || taint.incomplete);
    drawBadges(container);
    drawOverview(container, overview);
  }

  /** @param {ContainerInfo} container */
  function drawContainer(container) {
    const { createdAt, etag, allowances, locked } = container;
    drawBadges(container);
    redraw(policy, [createdAt, etag, allowances], () => policyOf(container, isAdmin, refresh));
    redraw(controls, locked, () => {
      if (!isAdmin) return null;
      const key = { "data-key": "lockdown" };
      return locked
        ? button("Lift the lockdown…", () => askToLift(id, refresh), key)
        : button("Lock down…", () => askToLock(id, refresh), { ...key, class: "destructive" });
    });
    return container;
  }

  /** @param {ContainerInfo} container */
  function drawBadges(container) {
    const { locked, blocked, attached, labels } = container;
    redraw(badges, [locked, blocked, attached, isTainted, labels], () => [
      ...statusBadges(container),
      isTainted && badge("warn", "tainted"),
      labelsOf(container),
    ]);
  }

  /**
   * @param {ContainerInfo} container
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
    redraw(hosts, busiest, () => hostChart(busiest, "No requests to any host yet."));
    redraw(denials, denied, () => hostChart(denied, "No denials among the busiest hosts.", allow));
    redraw(budgets, overview.budgets, () => budgetList(overview.budgets));
    redraw(milestones, [overview.milestones, overview.taints, createdAt], () =>
      timeline(overview, createdAt, (entry) => openDetail(entry, isAdmin)),
    );
  }

  const refresh = poll(context.signal, 4000, load, (failure) => {
    const isMissing = hasStatus(failure, 404);
    content.hidden = badges.hidden = controls.hidden = isMissing;
    missing.hidden = !isMissing;
    error.show(isMissing ? undefined : failure);
  });
  return [pageHead(id, badges, controls), error.element, missing, content];
}
