// A list of entries, newest first. The list is a single Tab stop, and the arrow keys move within
// it.

import { fill, h } from "./dom.js";
import { keyOf, outcomeOf, subjectOf, verbOf } from "./entries.js";
import { isToday, micros } from "./format.js";
import { timestamp } from "./widgets.js";

/** @import { Entry } from "./types.js" */
/** @typedef {{entry: Entry, item: HTMLElement, control: HTMLElement}} Row */

/** How long the list stays frozen after the pointer moves over it. */
const HOVER_MS = 1500;

/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: 1e6, Home: -1e6 };

/** A long ID is cut before its last characters, because IDs often differ only there. */
const ID_TAIL = 8;

/** @param {string} id */
const containerId = (id) =>
  h(
    "span",
    { class: "container", title: id },
    h("span", {}, id.slice(0, -ID_TAIL)),
    id.slice(-ID_TAIL),
  );

export class Rows {
  element = h("ol", { class: "rows", "aria-label": "Entries, newest first" });
  /** @type {Map<string, Row>} oldest first */
  #rows = new Map();
  /** @type {HTMLElement | undefined} */
  #tabStop;
  #hoveredAt = -HOVER_MS;

  /**
   * @param {boolean} showsContainer
   * @param {(entry: Entry) => void} open
   */
  constructor(showsContainer, open) {
    this.showsContainer = showsContainer;
    this.open = open;
    const { element } = this;
    element.classList.toggle("with-container", showsContainer);
    element.addEventListener("keydown", (event) => this.#move(event));
    element.addEventListener("focusin", ({ target }) => {
      if (target instanceof HTMLElement) this.#setTabStop(target);
    });
    for (const name of ["pointermove", "pointerdown"]) {
      element.addEventListener(name, () => (this.#hoveredAt = performance.now()));
    }
  }

  /** Whether the user is selecting a row, with the pointer or the keyboard. */
  get isInUse() {
    const isHovered = performance.now() - this.#hoveredAt < HOVER_MS;
    return this.#rows.size > 0 && (isHovered || !!this.element.querySelector(":focus-visible"));
  }

  /**
   * Reuses the elements of existing rows, so that they keep the focus.
   * @param {Entry[]} entries oldest first
   */
  show(entries) {
    const old = this.#rows;
    this.#rows = new Map(
      entries.map((entry) => [keyOf(entry), this.#row(entry, old.get(keyOf(entry)))]),
    );
    for (const [key, { item }] of old) if (!this.#rows.has(key)) item.remove();

    this.element.classList.toggle("with-dates", !entries.every(({ time }) => isToday(time)));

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
   * @param {Row} [existing]
   */
  #row(entry, existing) {
    if (existing?.entry.position === entry.position) return existing;
    const control =
      existing?.control ??
      h("button", { type: "button", tabindex: -1, click: () => this.open(row.entry) });
    /** @type {Row} */
    const row = existing ?? { entry, control, item: h("li", {}, control) };
    const elapsed = entry.micros?.ended ?? entry.micros?.decided;
    row.entry = entry;
    fill(
      control,
      timestamp(entry.time),
      this.showsContainer && containerId(entry.container),
      h("span", { class: "verb" }, verbOf(entry)),
      h("span", { class: "subject" }, subjectOf(entry)),
      h("span", { class: "outcome" }, outcomeOf(entry)),
      h(
        "span",
        { class: "elapsed" },
        elapsed !== undefined && entry.state !== "pending" && micros(elapsed),
      ),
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
