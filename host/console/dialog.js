// Modal dialogs.

import { h, rememberFocus } from "./dom.js";
import { button, form, problem, toast } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {"prompt" | "drawer"} shape
 * @param {string} title
 * @param {Child[]} children
 */
export function openDialog(shape, title, ...children) {
  const restoreFocus = rememberFocus();
  const close = button("Close", () => dialog.close(), { class: "small" });
  const head = h("header", {}, h("h2", {}, title), close);
  const dialog = h("dialog", { class: shape, "aria-label": title }, head, children);
  if (shape === "drawer") dialog.setAttribute("closedby", "any");
  dialog.addEventListener("close", () => {
    dialog.remove();
    // The browser gives the focus back, unless its holder has been redrawn meanwhile.
    const focused = document.activeElement;
    if (focused === document.body) restoreFocus();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * A form in a dialog, which stays open with the error if `act` fails.
 * @param {object} prompt
 * @param {string} prompt.title
 * @param {Child[]} prompt.body
 * @param {string} prompt.verb
 * @param {boolean} [prompt.isDrastic]
 * @param {() => Promise<string>} prompt.act returns what has been done
 * @param {() => unknown} [prompt.done]
 */
export function ask({ title, body, verb, isDrastic, act, done }) {
  const error = problem();
  const confirm = h("button", { class: isDrastic ? "danger" : "primary" }, verb);
  const submit = async () => {
    // Not `disabled`, which would drop the focus.
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    error.show();
    try {
      toast(await act());
      dialog.close();
      done?.();
    } catch (failure) {
      error.show(failure);
    }
    confirm.ariaDisabled = null;
  };
  const content = form({}, submit, body, error.element, h("footer", {}, confirm));
  const dialog = openDialog("prompt", title, content);
  /** @type {HTMLElement | null} */ (content.querySelector("input, select"))?.focus();
}
