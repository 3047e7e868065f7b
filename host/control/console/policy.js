// Shows a container's current policy.

import { askToAllow, askToRemoveAllowance } from "./allow.js";
import { path } from "./api.js";
import { askToChange } from "./change.js";
import { h } from "./dom.js";
import { number, shortTime } from "./format.js";
import { askToSwap } from "./swap.js";
import { badge, button, code, definitionList, hint, muted, rowButton } from "./widgets.js";

/** @import { Allowance, ContainerInfo, Rule } from "./types.js" */

/** Long lists are truncated, because a policy may have half a million patterns. */
const MAX_ITEMS = 50;
const MAX_SETTINGS = 1000;

/** @type {Record<string, string>} the name of each runtime override, by its route */
const OVERRIDES = {
  "allowed-hosts": "the allowed hosts",
  "denied-hosts": "the denied hosts",
  guards: "the guards",
  "outbound-by-host": "the rules by host",
  "outbound-handler": "the catch-all",
};

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T, index: number) => HTMLElement} render
 */
const truncated = (items, render) => [
  ...items.slice(0, MAX_ITEMS).map(render),
  items.length > MAX_ITEMS &&
    h("li", { class: "muted" }, `and ${number(items.length - MAX_ITEMS)} more`),
];

/** @param {string[]} list */
const patterns = (list) =>
  list.length > 0 &&
  h(
    "ul",
    { class: "chips" },
    truncated(list, (pattern) => h("li", {}, code(pattern))),
  );

/**
 * @param {ContainerInfo} container
 * @param {boolean} isAdmin
 * @param {() => unknown} changed
 */
export function policyOf(container, isAdmin, changed) {
  const { id, rules, allowances, allowedHosts } = container;

  /** @type {(rule: Rule, index: number) => HTMLElement} */
  const ruleRow = (rule, index) => {
    const { handler, mode, params, match, except } = rule.binding;
    const position = rule.role === "guard" ? `guard ${index + 1}` : (rule.pattern ?? "catch-all");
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
        muted(` ${position} `),
        rule.tier === "runtime" && badge("info", "runtime"),
        mode === "observe" && badge("warn", "observe only"),
        settings &&
          h(
            "p",
            { class: "settings muted" },
            code(settings.slice(0, MAX_SETTINGS)),
            settings.length > MAX_SETTINGS && "…",
          ),
      ),
      isAdmin && rowButton("Swap", position, () => askToSwap(container, rule, changed)),
    );
  };

  /** @param {Allowance} allowance */
  const allowanceRow = ({ pattern, expiresAt }) =>
    h(
      "li",
      {},
      h(
        "div",
        { class: "grow" },
        code(pattern),
        muted(expiresAt ? ` allowed until ${shortTime(expiresAt)}` : " allowed permanently"),
        container.overriddenDenials.includes(pattern) && muted(", despite deniedHosts"),
      ),
      isAdmin && rowButton("Remove", pattern, () => askToRemoveAllowance(id, pattern, changed)),
    );

  /** @param {string} part */
  const overrideRow = (part) => {
    const name = OVERRIDES[part] ?? part;
    const reset = () =>
      askToChange({
        title: `Reset ${name} of ${id}`,
        verb: "Reset",
        body: [hint("This removes the runtime override, so that the configured policy applies.")],
        change: () => ({
          method: "DELETE",
          route: path`/containers/${id}/${part}`,
          etag: container.etag,
          message: `Reset ${name}.`,
        }),
        done: changed,
      });
    const text = h("div", { class: "grow" }, `A runtime override sets ${name}.`);
    return h("li", {}, text, isAdmin && rowButton("Reset", name, reset));
  };

  return [
    definitionList({
      "Allowed hosts": allowedHosts ? patterns(allowedHosts) || "none" : "no allow-list",
      "Denied hosts": patterns(container.deniedHosts),
      Tunnels: patterns(container.tunnels),
      Peers: patterns(container.peers),
      "If no handler matches": !allowedHosts && (container.enableInternet ? "forward" : "deny"),
    }),
    h(
      "ul",
      { class: "list" },
      truncated(allowances, allowanceRow),
      truncated(rules, ruleRow),
      container.overrides.map(overrideRow),
    ),
    rules.length === 0 && hint("The policy has no handlers."),
    isAdmin &&
      h(
        "footer",
        {},
        button("Allow a host…", () => askToAllow(id, "", changed)),
        button("Set a handler…", () => askToSwap(container, null, changed)),
      ),
  ];
}
