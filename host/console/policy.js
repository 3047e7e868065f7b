// The policy that is in force for a container.

import { askToAllow, askToWithdraw } from "./allow.js";
import { h } from "./dom.js";
import { number, when } from "./format.js";
import { askToSwap } from "./swap.js";
import { badge, button, code, facts, hint, muted, rowButton } from "./widgets.js";

/** @import { Container, Rule } from "./types.js" */

/** A policy may have half a million patterns. */
const MOST = 50;

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T, index: number) => HTMLElement} render
 */
const some = (items, render) => [
  ...items.slice(0, MOST).map(render),
  items.length > MOST && h("li", { class: "muted" }, `and ${number(items.length - MOST)} more`),
];

/** @param {string[]} list */
const patterns = (list) =>
  list.length > 0 &&
  h(
    "ul",
    { class: "chips" },
    some(list, (pattern) => h("li", {}, code(pattern))),
  );

/**
 * @param {Container} container
 * @param {boolean} isAdmin
 * @param {() => unknown} changed
 */
export function policyOf(container, isAdmin, changed) {
  const { id, rules, allowances, allowedHosts } = container;

  /** @type {(rule: Rule, index: number) => HTMLElement} */
  const ruleRow = (rule, index) => {
    const { handler, mode, params, match, except } = rule.binding;
    const place = rule.role === "guard" ? `guard ${index + 1}` : (rule.pattern ?? "catch-all");
    const settings = Object.entries({ params, match, except })
      .filter(([, value]) => value && Object.keys(value).length > 0)
      .map(([name, value]) => `${name} ${JSON.stringify(value)}`)
      .join(" ");
    return h(
      "li",
      {},
      h(
        "div",
        { class: "grow" },
        h("strong", {}, handler),
        muted(` ${place} `),
        rule.tier === "runtime" && badge("info", "runtime"),
        mode === "observe" && badge("warn", "observes"),
        settings && h("p", { class: "settings muted" }, code(settings.slice(0, 1000))),
      ),
      isAdmin && rowButton("Swap", place, () => askToSwap(container, rule, changed)),
    );
  };

  /** @param {Container["allowances"][number]} allowance */
  const allowanceRow = ({ pattern, expiresAt }) =>
    h(
      "li",
      {},
      h(
        "div",
        { class: "grow" },
        code(pattern),
        muted(expiresAt ? ` allowed until ${when(expiresAt)}` : " allowed for good"),
      ),
      isAdmin && rowButton("Withdraw", pattern, () => askToWithdraw(id, pattern, changed)),
    );

  return [
    facts({
      "Allowed hosts": allowedHosts ? patterns(allowedHosts) || "none" : "no list",
      "Denied hosts": patterns(container.deniedHosts),
      Tunnels: patterns(container.tunnels),
      Peers: patterns(container.peers),
      "With no handler": !allowedHosts && (container.enableInternet ? "forward" : "deny"),
    }),
    h("ul", { class: "list" }, some(allowances, allowanceRow), some(rules, ruleRow)),
    rules.length === 0 && hint("No handler is bound."),
    isAdmin &&
      h(
        "footer",
        {},
        button("Allow a host…", () => askToAllow(id, "", changed)),
        button("Set a handler…", () => askToSwap(container, null, changed)),
      ),
  ];
}
