// The page for one who is not signed in.

import { h } from "./dom.js";
import { code, field, form, hint, input, problem } from "./widgets.js";

/**
 * @param {string} notice why they are here
 * @param {(token: string) => Promise<unknown>} signIn
 */
export function signInPage(notice, signIn) {
  const error = problem();
  const token = input({ type: "password", required: true });
  const submit = () => {
    error.show();
    const given = token.value.trim();
    if (/^[!-~]+$/.test(given)) signIn(given).catch(error.show);
    else error.show("That is not a token: it has a space or a character beyond ASCII.");
  };
  return form(
    { class: "card sign-in" },
    submit,
    h("h1", { tabindex: -1 }, "Sign in"),
    notice && h("p", { class: "caution", role: "status" }, notice),
    hint("Run ", code("outbound console"), " for a link that signs in once, or paste a token."),
    field("API token", token),
    error.element,
    h("button", { class: "primary" }, "Sign in"),
  );
}
