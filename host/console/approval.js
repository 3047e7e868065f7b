// One approval, with the request that it is bound to.

import { call, path } from "./api.js";
import { h, lines, redraw } from "./dom.js";
import { counted, number, when } from "./format.js";
import { containerLink } from "./routes.js";
import { badge, button, code, facts, hint, muted, problem } from "./widgets.js";

/** @import { Approval } from "./types.js" */

/** How much of a body the host keeps for its approver. */
const SHOWN_BYTES = 65536;

/** @type {Record<string, import("./widgets.js").Tone>} */
const TONES = { pending: "warn", granted: "good", spent: "good", denied: "bad" };

/**
 * The request and its digest are those of `first` for good, so a decision is about what was shown.
 * @param {Approval} first
 * @param {boolean} seesContainers
 * @param {() => unknown} decided
 */
export function approvalCard(first, seesContainers, decided) {
  const { id, container, method, url, reason, bodyStart, bodyLength, digest } = first;
  const error = problem();
  const state = h("span", { role: "status" });
  const note = h("span", { class: "muted grow", tabindex: -1 });
  const buttons = h("span", { class: "marks" });
  let current = first;
  let isDeciding = false;

  /** @param {string} decision */
  async function decide(decision) {
    if (isDeciding) return;
    isDeciding = true;
    try {
      /** @type {Approval} */
      const reply = await call("POST", path`/approvals/${id}`, { body: { decision, digest } });
      // Not to the button that comes in its place, where a second key press would undo this.
      if (buttons.contains(document.activeElement)) note.focus({ preventScroll: true });
      show(reply);
      error.show();
    } catch (failure) {
      error.show(failure);
    }
    isDeciding = false;
    decided();
  }

  /** @type {(label: string, style?: string) => HTMLElement} */
  const choice = (label, style) =>
    button(label, () => decide(label.toLowerCase()), { class: style, "data-key": label + id });

  /** @param {Approval} approval */
  function show(approval) {
    current = approval;
    const { state: name, approver, expiresAt } = approval;
    const isRevocable = name === "granted" || name === "denied";
    redraw(state, name, () => badge(TONES[name] ?? "plain", name));
    redraw(note, [name, approver, expiresAt], () => [
      // Away from Grant and Deny, so that a double click does not land on it.
      isRevocable && choice("Revoke"),
      approver && ` Decided by ${approver}.`,
      (name === "pending" || isRevocable) && ` Expires at ${when(expiresAt)}.`,
    ]);
    redraw(buttons, name, () => name === "pending" && [choice("Deny"), choice("Grant", "primary")]);
  }
  show(first);

  const size = `${counted(bodyLength, "byte")} in ${counted(bodyStart.split("\n").length, "line")}`;
  const element = h(
    "article",
    { class: "card approval", "aria-label": `Approval ${id}` },
    h(
      "header",
      {},
      h("strong", {}, seesContainers ? containerLink(container) : container),

      state,
    ),
    h("p", { class: "headline" }, muted(`${method} `), h("span", { class: "target" }, url)),
    bodyLength > 0 ? lines("Body", bodyStart) : hint("It has no body."),
    bodyLength > SHOWN_BYTES &&
      h(
        "p",
        { class: "caution" },
        `Only the first ${number(SHOWN_BYTES)} of ${number(bodyLength)} bytes are shown. A grant covers all of them.`,
      ),
    facts({
      Reason: reason,
      Asked: when(first.askedAt),
      Body: bodyLength > 0 && bodyLength <= SHOWN_BYTES && size,
      Digest: code(digest),
      ID: code(id),
    }),
    error.element,
    h("footer", {}, note, buttons),
  );
  return { element, show, current: () => current };
}
