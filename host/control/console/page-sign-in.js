import { h } from "./dom.js";
import { code, field, form, hint, input, errorArea } from "./widgets.js";

/**
 * @param {string} notice why the user has to sign in
 * @param {(token: string) => Promise<unknown>} signIn
 */
export function signInPage(notice, signIn) {
  const error = errorArea();
  const token = input({ type: "password", required: true });
  const submit = () => {
    error.show();
    const pasted = token.value.trim();
    if (/^[!-~]+$/.test(pasted)) signIn(pasted).catch(error.show);
    else error.show("Invalid token: it contains a space or a non-ASCII character.");
  };
  return form(
    { class: "card sign-in" },
    submit,
    h("h1", { tabindex: -1 }, "Sign in"),
    notice && h("p", { class: "caution", role: "status" }, notice),
    hint("Run ", code("outbound console"), " for a single-use sign-in link, or paste a token."),
    field("API token", token),
    error.element,
    h("button", { class: "primary" }, "Sign in"),
  );
}
