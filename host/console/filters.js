// The filters of a stream. They are kept in the address.

import { h } from "./dom.js";
import { keepInAddress } from "./routes.js";
import { field, form, input, select } from "./widgets.js";

const STATES = {
  Any: "",
  Denied: "denied",
  Succeeded: "succeeded",
  Failed: "failed,not-sent,unknown",
  Pending: "pending",
};

const KINDS = {
  Any: "",
  Requests: "request",
  WebSockets: "websocket",
  Tunnels: "tunnel",
  "Side requests": "fetch",
  "Peers and inbound": "peer,inbound",
  Actions: "action",
  Events: "event",
  Approvals: "approval",
  "Policy changes": "policy",
  Administration: "admin",
  Gaps: "gap",
};

/**
 * @param {URLSearchParams} query
 * @param {boolean} namesContainer
 * @param {() => void} changed
 */
export function filterBar(query, namesContainer, changed) {
  const given = (/** @type {string} */ name) => query.get(name) ?? "";
  const container = input({ value: given("container"), placeholder: "any" });
  const host = input({ value: given("host"), placeholder: "*.example.com" });
  const method = input({ value: given("method"), placeholder: "any" });
  const state = select(STATES, given("state"));
  const kind = select(KINDS, given("kind"));

  const values = () => ({
    container: namesContainer ? container.value.trim() : "",
    host: host.value.trim(),
    method: method.value.trim().toUpperCase(),
    state: state.value,
    kind: kind.value,
  });
  let applied = JSON.stringify(values());
  const apply = () => {
    if (applied === JSON.stringify(values())) return;
    applied = JSON.stringify(values());
    keepInAddress(values());
    changed();
  };

  const element = form(
    { class: "filters", role: "search", change: apply },
    apply,
    namesContainer && field("Container", container),
    field("Host", host),
    field("Method", method),
    field("State", state),
    field("Kind", kind),
    h("button", { hidden: true }),
  );
  return { element, values };
}
