// The card that shows an approval and its request.

import { call, path } from "./api.js";
import { h, lines, redraw } from "./dom.js";
import { pluralize, number, shortTime } from "./format.js";
import { containerLink } from "./routes.js";
import { badge, button, code, definitionList, hint, muted, errorArea } from "./widgets.js";

/** @import { Approval } from "./types.js" */

/** How much of a request's body the server keeps for the approver. */
const SHOWN_BYTES = 65536;

/** @type {Record<string, import("./widgets.js").Tone>} */
const TONES = { pending: "warn", granted: "good", spent: "good", denied: "bad" };

/**
 * The card always shows the request and digest of `initial`, so a decision applies to exactly the
 * request that the approver saw.
 * @param {Approval} initial
 * @param {boolean} canViewContainers
 * @param {() => unknown} onDecided
 */
export function approvalCard(initial, canViewContainers, onDecided) {
  const { id, container, method, url, reason, bodyStart, bodyLength, digest } = initial;
  const error = errorArea();
  const state = h("span", { role: "status" });
  const note = h("span", { class: "muted grow", tabindex: -1 });
  const buttons = h("span", { class: "inline" });
  let current = initial;
  let isDeciding = false;

  /** @param {string} decision */
  async function decide(decision) {
    if (isDeciding) return;
    isDeciding = true;
    try {
      /** @type {Approval} */
      const reply = await call("POST", path`/approvals/${id}`, { body: { decision, digest } });
      // Move the focus to the note. On the Revoke button, a second key press would undo the
      // decision.
      if (buttons.contains(document.activeElement)) note.focus({ preventScroll: true });
      show(reply);
      error.show();
    } catch (failure) {
      error.show(failure);
    }
    isDeciding = false;
    onDecided();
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
      // Placed away from Grant and Deny, so that a double click cannot hit it.
      isRevocable && choice("Revoke"),
      approver && ` Decided by ${approver}.`,
      (name === "pending" || isRevocable) && ` Expires at ${shortTime(expiresAt)}.`,
    ]);
    redraw(buttons, name, () => name === "pending" && [choice("Deny"), choice("Grant", "primary")]);
  }
  show(initial);

  const { contentType, contentEncoding, bodyIsDecoded } = initial;
  const isCut = initial.bodyIsCut || bodyLength > SHOWN_BYTES;
  const warnings = [
    isCut &&
      (bodyIsDecoded
        ? "Only the start of the decoded body is shown. Granting approves the entire body."
        : `Only the first ${number(SHOWN_BYTES)} of ${number(bodyLength)} bytes are shown. Granting approves the entire body.`),
    contentEncoding &&
      bodyLength > 0 &&
      !bodyIsDecoded &&
      "The body is shown as it was sent, without decoding.",
    bodyStart.includes("\ufffd") && "Bytes that are not UTF-8 are shown as \ufffd.",
  ];
  const lineCount = pluralize(bodyStart.split("\n").length, "line");
  const size = `${pluralize(bodyLength, "byte")}${bodyIsDecoded ? ", shown decoded" : ""}${isCut ? "" : ` in ${lineCount}`}`;
  const element = h(
    "article",
    { class: "card approval", "aria-label": `Approval ${id}` },
    h(
      "header",
      {},
      h("strong", {}, canViewContainers ? containerLink(container) : container),

      state,
    ),
    h("p", { class: "headline" }, muted(`${method} `), h("span", { class: "target" }, url)),
    bodyLength > 0 ? lines("Body", bodyStart) : hint("The request has no body."),
    warnings.map((text) => text && h("p", { class: "caution" }, text)),
    definitionList({
      Reason: reason,
      Requested: shortTime(initial.askedAt),
      Type: contentType && code(contentType),
      Encoding: contentEncoding && code(contentEncoding),
      Body: bodyLength > 0 && size,
      Digest: code(digest),
      ID: code(id),
    }),
    error.element,
    h("footer", {}, note, buttons),
  );
  return { element, show, current: () => current };
}
