// A list of entries, newest first. It is one stop for the Tab key, and the arrows move within it.

import { fill, h } from "./dom.js";
import { keyOf, outcomeOf, subjectOf, verbOf } from "./entries.js";
import { micros } from "./format.js";
import { moment } from "./widgets.js";

/** @import { Entry } from "./types.js" */
/** @typedef {{entry: Entry, item: HTMLElement, control: HTMLElement}} Row */

/** How long the rows stand still after the pointer has moved over them. */
const AIM_MS = 1500;

/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: 1e6, Home: -1e6 };

export class Rows {
  element = h("ol", { class: "rows", "aria-label": "Entries, newest first" });
  /** @type {Map<string, Row>} oldest first */
  #rows = new Map();
  /** @type {HTMLElement | undefined} */
  #tabStop;
  #aimedAt = -AIM_MS;

  /**
   * @param {boolean} namesContainer
   * @param {(entry: Entry) => void} open
   */
  constructor(namesContainer, open) {
    this.namesContainer = namesContainer;
    this.open = open;
    const { element } = this;
    element.classList.toggle("of-many", namesContainer);
    element.addEventListener("keydown", (event) => this.#move(event));
    element.addEventListener("focusin", ({ target }) => {
      if (target instanceof HTMLElement) this.#setTabStop(target);
    });
    for (const name of ["pointermove", "pointerdown"]) {
      element.addEventListener(name, () => (this.#aimedAt = performance.now()));
    }
  }

  /** Oldest first. */
  get entries() {
    return [...this.#rows.values()].map((row) => row.entry);
  }

  /** Whether someone is picking a row, by pointer or by keyboard. */
  get isInUse() {
    const isAimedAt = performance.now() - this.#aimedAt < AIM_MS;
    return this.#rows.size > 0 && (isAimedAt || !!this.element.querySelector(":focus-visible"));
  }

  /**
   * A row that stays keeps its element, and so its focus.
   * @param {Entry[]} entries oldest first
   */
  show(entries) {
    const old = this.#rows;
    this.#rows = new Map(
      entries.map((entry) => [keyOf(entry), this.#row(entry, old.get(keyOf(entry)))]),
    );
    for (const [key, { item }] of old) if (!this.#rows.has(key)) item.remove();

    const rows = [...this.#rows.values()].reverse();
    let next = this.element.firstElementChild;
    for (const { item } of rows) {
      if (item === next) next = item.nextElementSibling;
      else this.element.insertBefore(item, next);
    }
    if (!this.element.contains(document.activeElement)) this.#setTabStop(rows[0]?.control);
  }

  /**
   * @param {Entry} entry
   * @param {Row} [known]
   */
  #row(entry, known) {
    if (known?.entry.position === entry.position) return known;
    const control =
      known?.control ??
      h("button", { type: "button", tabindex: -1, click: () => this.open(row.entry) });
    /** @type {Row} */
    const row = known ?? { entry, control, item: h("li", {}, control) };
    const took = entry.micros?.ended ?? entry.micros?.decided;
    row.entry = entry;
    fill(
      control,
      moment(entry.time),
      this.namesContainer && h("span", { class: "whose" }, entry.container),
      h("span", { class: "verb" }, verbOf(entry)),
      h("span", { class: "subject" }, subjectOf(entry)),
      h("span", { class: "outcome" }, outcomeOf(entry)),
      h("span", { class: "took" }, took !== undefined && entry.state !== "pending" && micros(took)),
    );
    return row;
  }

  /** @param {HTMLElement | undefined} control */
  #setTabStop(control) {
    if (this.#tabStop) this.#tabStop.tabIndex = -1;
    if (control) control.tabIndex = 0;
    this.#tabStop = control;
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const step = STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    const controls = [...this.element.querySelectorAll("button")];
    const at = controls.findIndex((control) => control === event.target);
    controls[Math.max(0, Math.min(controls.length - 1, at + step))]?.focus();
  }
}
