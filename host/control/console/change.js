// The dialog for a change that may widen a container's access. It shows the server's dry run of the
// change, and makes the change only if the user has seen what it opens.

import { call, hasStatus } from "./api.js";
import { ask } from "./dialog.js";
import { fill, h } from "./dom.js";
import { number } from "./format.js";
import { code, hint, muted } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Widening } from "./types.js" */

/**
 * @typedef {object} Change
 * @property {string} method
 * @property {string} route
 * @property {unknown} [body]
 * @property {string | null} [etag] the container's, as it was shown; null if the route takes none
 * @property {string} message shown when the change is made
 */

/** How long the preview waits for typing to stop, and the dialog for the first preview. */
const TYPING_MS = 150;
const OPENING_MS = 1000;

let isOpening = false;

/**
 * @param {object} prompt
 * @param {string} prompt.title
 * @param {Child[]} prompt.body
 * @param {string} prompt.verb
 * @param {() => Change} prompt.change reads the form, and throws if it is not valid
 * @param {() => Promise<void>} [prompt.ifNothingOpens] throws to refuse such a change
 * @param {() => unknown} [prompt.done]
 */
export async function askToChange({ change, ifNothingOpens, body, ...prompt }) {
  if (isOpening) return;
  const area = h("div", { class: "preview", role: "status" });
  let [shown, latest, timer] = ["", 0, 0];

  /** @param {Widening[] | null} widens */
  function show(widens) {
    latest += 1;
    shown = JSON.stringify(widens);
    fill(area, widens && describe(widens));
  }

  async function preview() {
    const own = ++latest;
    // A form that is not valid gets its error when it is submitted.
    const reply = await (async () => send(change(), true))().catch(() => null);
    if (own === latest) show(reply?.widens ?? null);
  }

  async function act() {
    const [wanted, seen] = [change(), shown];
    const { widens, etag } = await send(wanted, true);
    show(widens);
    if (widens.length === 0) await ifNothingOpens?.();
    else if (shown !== seen) throw new Error("Review what this opens, then confirm again.");
    await send({ etag, ...wanted }, false);
    return wanted.message;
  }

  isOpening = true;
  await Promise.race([preview(), new Promise((resolve) => setTimeout(resolve, OPENING_MS))]);
  isOpening = false;
  ask({ ...prompt, body: [...body, area], act }).addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_MS);
  });
}

/**
 * @param {Change} change
 * @param {boolean} isDryRun
 * @returns {Promise<{widens: Widening[], etag: string}>}
 */
async function send({ method, route, body, etag }, isDryRun) {
  /** @type {Record<string, string>} */
  const headers = etag ? { "if-match": etag } : {};
  try {
    return await call(method, route, { body, headers, query: { dryRun: isDryRun || null } });
  } catch (cause) {
    if (!hasStatus(cause, 412)) throw cause;
    throw new Error("Someone else changed the policy. Close this dialog and review it.", { cause });
  }
}

/** @param {Widening[]} widens */
function describe(widens) {
  if (widens.length === 0) return hint("This opens nothing, and removes no check.");
  const rows = widens.map(({ requests, more, before, after }) => {
    const chips = requests.map((text) => h("li", {}, code(text)));
    return h(
      "li",
      {},
      h(
        "div",
        { class: "grow" },
        h("ul", { class: "chips" }, chips, more > 0 && h("li", {}, `and ${number(more)} more`)),
        muted(`Now ${before}. `),
        `Then ${after}.`,
      ),
    );
  });
  return [h("p", { class: "caution" }, "This widens access:"), h("ul", { class: "list" }, rows)];
}
