// The handlers and their versions, and swapping their code.

import { call, listAll, path } from "./api.js";
import { ask } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { poll } from "./poll.js";
import { badge, button, code, field, hint, input, loading, muted } from "./widgets.js";
import { pageHead, problem, rowButton, shortHash, table } from "./widgets.js";

/** @import { Handler, Visit } from "./types.js" */

/** @param {Visit} visit */
export function handlersPage({ signal, isAdmin }) {
  const error = problem();
  const list = h("div", {}, loading());

  /** @param {Handler} handler */
  const row = (handler) => [
    [h("strong", {}, handler.name), " ", handler.exclusive && badge("plain", "exclusive")],
    shortHash(handler.version),
    [
      muted(`${handler.source} `),
      isAdmin &&
        handler.source === "api" &&
        rowButton("Swap code", `of ${handler.name}`, () => askToUpload(handler, refresh)),
    ],
    Object.entries(handler.grants)
      .filter(([, granted]) => granted && Object.keys(granted).length > 0)
      .map(([name, granted]) => h("div", {}, muted(`${name} `), code(JSON.stringify(granted)))),
  ];

  /** @param {AbortSignal} signal */
  async function load(signal) {
    /** @type {Handler[]} */
    const handlers = await listAll("/handlers", signal);
    handlers.sort((a, b) => Number(a.source === "stock") - Number(b.source === "stock"));
    const heads = ["Handler", "Version", "Source", "Grants"];
    redraw(list, handlers, () => table(heads, handlers.map(row)));
  }
  const refresh = poll(signal, 5000, load, error.show);

  return [
    pageHead("Handlers", isAdmin && button("Upload…", () => askToUpload(null, refresh))),
    error.element,
    h("div", { class: "card" }, list),
  ];
}

/**
 * @param {Handler | null} old
 * @param {() => unknown} done
 */
function askToUpload(old, done) {
  const name = input({ required: true, value: old?.name });
  const file = h("input", { type: "file", accept: ".wasm", required: true });
  ask({
    title: old ? `Swap the code of ${old.name}` : "Upload a handler",
    verb: old ? "Swap" : "Upload",
    body: [
      !old && field("Name", name),
      field("WebAssembly file", file),
      hint(
        "It is compiled and checked first, which can take some seconds.",
        !!old && " It then serves every container that binds it, with the same grants.",
      ),
    ],
    async act() {
      /** @type {Handler} */
      const handler = await call("PUT", path`/handlers/${name.value.trim()}`, {
        body: file.files?.[0],
        headers: old ? { "if-match": old.etag } : { "if-none-match": "*" },
      });
      return `${handler.name} is at version ${handler.version.slice(0, 12)}.`;
    },
    done,
  });
}
