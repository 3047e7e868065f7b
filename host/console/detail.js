// One entry: what it met, what was decided and why, and how long that took.

import { askToAllow } from "./allow.js";
import { call, hasStatus, path } from "./api.js";
import { openDialog } from "./dialog.js";
import { fill, h, redraw } from "./dom.js";
import { keyOf, outcomeOf, subjectOf, urlOf, verbOf } from "./entries.js";
import { counted, dateAndTime, micros } from "./format.js";
import { containerLink } from "./routes.js";
import { badge, button, code, facts, hint, messageOf, muted, shortHash } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Entry, Explanation, Notes, Turn } from "./types.js" */

/** @type {Record<string, string>} */
const STATES = {
  denied: "It was not let through.",
  pending: "It was let through, and no response has begun.",
  succeeded: "It was let through, and succeeded.",
  failed: "It was let through, and failed.",
  "not-sent": "It was let through, but nothing left.",
  unknown: "It was let through, and may have had its effect: the outcome was lost.",
};

/** @type {Record<string, string>} */
const TITLES = {
  policy: "Policy change",
  gap: "Gap",
  admin: "Administration",
  approval: "Decision",
  event: "Event",
};

/**
 * @param {Entry} first
 * @param {boolean} isAdmin
 */
export function openDetail(first, isAdmin) {
  const body = h("div");
  const title = TITLES[first.kind] ?? (first.kind === "action" ? "Action" : "Request");
  const dialog = openDialog("drawer", title, body);
  let entry = first;
  const draw = () => redraw(body, entry.position, () => describe(entry, isAdmin));
  draw();
  return {
    isOpen: () => dialog.open,
    /** @param {Map<string, Entry>} entries which may have its outcome by now */
    update(entries) {
      entry = entries.get(keyOf(entry)) ?? entry;
      if (dialog.open) draw();
    },
  };
}

/**
 * @param {string} title
 * @param {(Child | Child[])[]} children
 */
const part = (title, ...children) =>
  h("section", { "aria-label": title }, h("h3", {}, title), ...children);

/**
 * @param {Entry} entry
 * @param {boolean} isAdmin
 */
function describe(entry, isAdmin) {
  const headline = h("p", { class: "headline" }, muted(`${verbOf(entry)} `), subjectOf(entry));
  if (entry.kind in TITLES) return [headline, part("Entry", particulars(entry))];

  const [why, log, today] = [h("p", { class: "why" }), h("div"), h("div")];
  const hasUrl = !!entry.host && entry.kind !== "fetch";
  void showNotes(entry, why, log);
  if (hasUrl) void showExplanation(entry, today);
  const turns = entry.handlers ?? [];
  return [
    headline,
    part(
      "Decision",
      h("p", {}, outcomeOf(entry), " ", STATES[entry.state]),
      why,
      isAdmin && remedy(entry),
    ),
    part(
      "Rules and handlers",
      turns.length > 0 ? h("ol", { class: "list" }, turns.map(turn)) : hint("It met no handler."),
    ),
    turns.length > 0 && part("Log", log),
    entry.micros && part("Timings", timings(entry.micros)),
    part("Entry", particulars(entry)),
    hasUrl && part("Under today's policy", today),
  ];
}

/** @param {Entry} entry */
function remedy({ code, host, container, approval }) {
  if (host && (code === "host-not-allowed" || code === "host-denied")) {
    return button("Allow this host…", () => askToAllow(container, host), { class: "primary" });
  }
  const href = path`#/approvals?container=${container}`;
  return approval && code === "approval-required" && h("a", { href }, "See its approvals");
}

/** @param {Turn} turn */
const turn = ({ handler, rule, version, observed, micros: took }) =>
  h(
    "li",
    {},
    h(
      "span",
      { class: "grow" },
      h("strong", {}, handler),
      muted(` ${rule ?? ""} `),
      observed && badge("warn", `would deny: ${observed}`),
    ),
    muted(shortHash(version)),
    took !== undefined && h("span", { class: "took" }, micros(took)),
  );

/** @param {NonNullable<Entry["micros"]>} times */
function timings({ decided, inViews, stored, ended }) {
  const after = (/** @type {number | undefined} */ value) =>
    value !== undefined && `after ${micros(value)}`;
  return facts({
    Decided: after(decided),
    Stored: after(stored),
    Answered: after(ended),
    "Reading history": inViews !== undefined && `for ${micros(inViews)}`,
  });
}

/** @param {Entry} entry */
const particulars = (entry) =>
  facts({
    Container: entry.container && containerLink(entry.container),
    Time: dateAndTime(entry.time),
    ID: entry.id && code(entry.id),
    Method: entry.kind !== "request" && entry.method,
    Scheme: entry.scheme,
    "Sent to": entry.sentTo && code(entry.sentTo),
    Status: entry.status?.toString(),
    "Query keys": entry.queryKeys && code(entry.queryKeys),
    Headers: entry.headers && code(entry.headers),
    Body: !!entry.bytes && counted(entry.bytes, "byte"),
    Series: entry.tags?.map(({ series, key, amount }) =>
      h("div", {}, code(`${series} ${key ?? ""}`), ` +${amount}`),
    ),
    Approval: entry.approval && code(entry.approval),
    Source: entry.source,
    Attributes: entry.attributes && code(JSON.stringify(entry.attributes)),
    "Policy version": entry.kind !== "admin" && `${entry.policy}`,
  });

/**
 * @param {Entry} entry
 * @param {HTMLElement} why
 * @param {HTMLElement} log
 */
async function showNotes({ container, id, state }, why, log) {
  fill(log, hint("Loading…"));
  try {
    /** @type {Notes} */
    const notes = await call("GET", path`/containers/${container}/notes/${id}`);
    const lines = notes.log.map(({ handler, level, line }) =>
      h("li", {}, muted(`${handler} ${level} `), line),
    );
    fill(why, notes.message);
    fill(log, lines.length > 0 ? h("ol", { class: "log" }, lines) : hint("Nothing was logged."));
  } catch (error) {
    const isMissing = hasStatus(error, 404);
    const note = isMissing ? "Nothing was logged, or it is no longer kept." : messageOf(error);
    fill(log, hint(note));
    if (state === "denied") fill(why, muted(isMissing ? "The reason is no longer kept." : note));
  }
}

/**
 * @param {Entry} entry
 * @param {HTMLElement} place
 */
async function showExplanation(entry, place) {
  fill(place, hint("Loading…"));
  try {
    const query = { url: urlOf(entry), method: entry.method };
    /** @type {Explanation} */
    const today = await call("GET", path`/containers/${entry.container}/explain`, { query });
    const steps = today.steps.flatMap(({ stage, reason }) => [
      h("dt", {}, stage),
      h("dd", {}, reason),
    ]);
    const outcome = today.outcome === "handled" ? "a handler decides" : today.outcome;
    fill(place, h("dl", {}, steps, h("dt", {}, "Outcome"), h("dd", {}, h("strong", {}, outcome))));
  } catch (error) {
    fill(place, hint(messageOf(error)));
  }
}
