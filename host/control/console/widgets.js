// Small components that the pages share.

import { byId, fill, h, redraw } from "./dom.js";
import { clock, dateAndTime, day } from "./format.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {"good" | "bad" | "warn" | "info" | "plain"} Tone */

/**
 * @param {string} label
 * @param {() => unknown} click
 * @param {Attributes} [attributes]
 */
export const button = (label, click, attributes = {}) =>
  h("button", { type: "button", "data-key": label, click, ...attributes }, label);

/**
 * A button in a row. Its accessible name includes `subject`, to identify the row.
 * @param {string} label
 * @param {string} subject
 * @param {() => unknown} click
 */
export function rowButton(label, subject, click) {
  const name = `${label} ${subject}`;
  return button(label, click, { class: "small", "aria-label": name, "data-key": name });
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {(Child | Child[])[]} children */
export const muted = (...children) => h("span", { class: "muted" }, ...children);

/** @param {(Child | Child[])[]} children */
export const hint = (...children) => h("p", { class: "muted" }, ...children);

/**
 * A list shows the dates only if some of its rows are from an earlier day.
 * @param {string} time
 */
export const timestamp = (time) =>
  h(
    "time",
    { datetime: time, title: dateAndTime(time) },
    h("span", { class: "date" }, `${day(new Date(time))} `),
    clock(time),
  );

/** @param {string} version */
export const shortHash = (version) => h("code", { title: version }, version.slice(0, 12));

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));

export const loading = () => h("p", { class: "empty" }, "Loading…");

/**
 * @param {string} title
 * @param {(Child | Child[])[]} beside
 */
export const pageHead = (title, ...beside) =>
  h("div", { class: "page-head" }, h("h1", { tabindex: -1 }, title), ...beside);

/**
 * @param {string} title
 * @param {(Child | Child[])[]} children
 */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) =>
  h("label", { class: "field" }, h("span", {}, label), control);

/** @param {Attributes} attributes */
export const input = (attributes) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/**
 * @param {Record<string, string>} options values by label
 * @param {string} chosen
 */
export const select = (options, chosen) =>
  h(
    "select",
    {},
    Object.entries(options).map(([label, value]) =>
      h("option", { value, selected: value === chosen }, label),
    ),
  );

/**
 * @param {Attributes} attributes
 * @param {() => unknown} act
 * @param {(Child | Child[])[]} children
 */
export function form(attributes, act, ...children) {
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    act();
  };
  return h("form", { ...attributes, submit }, ...children);
}

/**
 * A definition list that omits terms with no value.
 * @param {Record<string, Child | Child[]>} values
 */
export const definitionList = (values) =>
  h(
    "dl",
    {},
    Object.entries(values).flatMap(([term, value]) =>
      value ? [h("dt", {}, term), h("dd", {}, value)] : [],
    ),
  );

/**
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows) {
  const head = headings.map((text) => h("th", { scope: "col" }, text));
  const body = rows.map((cells) => {
    const row = cells.map((cell) => h("td", {}, cell));
    return h("tr", {}, row);
  });
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** An area that displays an error. `show()` with no argument clears it. */
export function errorArea() {
  const element = h("p", { class: "error", role: "alert" });
  /** @param {unknown} [error] */
  const show = (error) => {
    const message = error ? messageOf(error) : "";
    redraw(element, message, () => message);
  };
  return { element, show };
}

let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  fill(byId("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 6000);
}
