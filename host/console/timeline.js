// What has shaped a container: its taints, changes and budgets.

import { gauge } from "./charts.js";
import { h } from "./dom.js";
import { keyOf, subjectOf, verbOf } from "./entries.js";
import { number, span, when } from "./format.js";
import { hint, muted } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Budget, Entry, Overview } from "./types.js" */

/**
 * @param {Overview} overview
 * @param {string} createdAt
 * @param {(entry: Entry) => void} open
 */
export function timeline({ milestones, taints }, createdAt, open) {
  const moments = milestones.map((entry) => ({
    entry,
    tone: entry.kind === "gap" ? "warn" : "info",
    text: subjectOf(entry),
    note: entry.source ? `by ${entry.source}` : "",
  }));
  for (const { rule, cause: entry } of taints) {
    if (!entry) continue;
    const text = [`Tainted by ${verbOf(entry)} `, ...subjectOf(entry)];
    moments.push({ entry, tone: "bad", text, note: rule });
  }
  moments.sort((a, b) => b.entry.opened.position - a.entry.opened.position);

  /** @type {(tone: string, what: Child, note: string) => HTMLElement} */
  const item = (tone, what, note) => h("li", { class: tone }, what, hint(note));
  return h(
    "ol",
    { class: "timeline" },
    taints
      .filter(({ cause, incomplete }) => incomplete && !cause)
      .map(({ rule }) => item("bad", "Taken for tainted, as part of its history is lost", rule)),
    moments.map(({ entry, tone, text, note }) => {
      const attributes = { type: "button", class: "bare", "data-key": `${keyOf(entry)} ${note}` };
      const what = h("button", { ...attributes, click: () => open(entry) }, text);
      return item(tone, what, [when(entry.time), note].filter(Boolean).join(" · "));
    }),
    item("plain", "Created", when(createdAt)),
  );
}

/** @param {Budget[]} budgets */
export function budgetList(budgets) {
  if (budgets.length === 0) return hint("No rateLimit is bound.");
  const rows = budgets.map(({ rule, limit, spent, windowSeconds, sum }) => {
    const left =
      spent === null
        ? `An unknown part of ${number(limit)} left`
        : `${number(Math.max(0, limit - spent))} of ${number(limit)} left`;
    const window = windowSeconds === null ? "in all" : `in ${span(windowSeconds)}`;
    return h(
      "li",
      {},
      h(
        "div",
        { class: "grow" },
        h("div", { class: "ends" }, h("strong", {}, left), muted(`${sum ?? "requests"} ${window}`)),
        spent !== null && gauge(spent, limit),
        hint(rule),
      ),
    );
  });
  return h("ul", { class: "hosts" }, rows);
}
