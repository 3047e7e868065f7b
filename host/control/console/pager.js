// Previous and Next buttons for a paged list.

import { h } from "./dom.js";
import { button, muted } from "./widgets.js";

/**
 * The page is part of the browser's history entry, so that Back and a reload return to it.
 * @param {() => unknown} load
 */
export function pager(load) {
  /** @type {(string | number)[]} the `after` of each page from the second to this one */
  const cursors = history.state?.cursors ?? [];
  const save = () => history.replaceState({ cursors }, "");
  /** @type {string | number | null} */
  let next = null;

  const changePage = () => {
    next = null;
    save();
    load();
  };
  const back = button("Previous", () => cursors.pop() !== undefined && changePage());
  const forward = button("Next", () => next !== null && cursors.push(next) && changePage());
  const pageNumber = muted();
  const element = h("footer", { class: "pager", hidden: true }, back, pageNumber, forward);

  return {
    element,
    after: () => cursors.at(-1),
    rewind() {
      cursors.splice(0);
      save();
    },
    /** @param {string | number | null} nextCursor */
    show(nextCursor) {
      next = nextCursor;
      element.hidden = cursors.length === 0 && next === null;
      pageNumber.textContent = `Page ${cursors.length + 1}`;
      // Not `disabled`, which would drop the focus.
      back.ariaDisabled = cursors.length === 0 ? "true" : null;
      forward.ariaDisabled = next === null ? "true" : null;
    },
  };
}
