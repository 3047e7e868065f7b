// Moving through the pages of a list.

import { h } from "./dom.js";
import { button, muted } from "./widgets.js";

/** @param {() => unknown} load */
export function pager(load) {
  /** @type {(string | number)[]} the `after` of each page from the second to this one */
  const trail = [];
  /** @type {string | number | null} */
  let next = null;

  const turn = () => {
    next = null;
    load();
  };
  const back = button("Previous", () => trail.pop() !== undefined && turn());
  const forth = button("Next", () => next !== null && trail.push(next) && turn());
  const place = muted();
  const element = h("footer", { class: "pager", hidden: true }, back, place, forth);

  return {
    element,
    after: () => trail.at(-1),
    rewind: () => trail.splice(0),
    /** @param {string | number | null} following */
    show(following) {
      next = following;
      element.hidden = trail.length === 0 && next === null;
      place.textContent = `Page ${trail.length + 1}`;
      // Not `disabled`, which would drop the focus.
      back.ariaDisabled = trail.length === 0 ? "true" : null;
      forth.ariaDisabled = next === null ? "true" : null;
    },
  };
}
