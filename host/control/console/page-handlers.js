// The list of handlers, and the dialog that uploads a handler's code.

import { call, listAll, path } from "./api.js";
import { ask } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { poll } from "./poll.js";
import { badge, button, code, field, hint, input, loading, muted } from "./widgets.js";
import { pageHead, errorArea, rowButton, shortHash, table } from "./widgets.js";

/** @import { HandlerInfo, PageContext } from "./types.js" */

/** @param {PageContext} context */
export function handlersPage({ signal, isAdmin }) {
  const error = errorArea();
  const list = h("div", {}, loading());

  /** @param {HandlerInfo} handler */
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
    /** @type {HandlerInfo[]} */
    const handlers = await listAll("/handlers", signal);
    handlers.sort((a, b) => Number(a.source === "stock") - Number(b.source === "stock"));
    const headings = ["Handler", "Version", "Source", "Grants"];
    redraw(list, handlers, () => table(headings, handlers.map(row)));
  }
  const refresh = poll(signal, 5000, load, error.show);

  return [
    pageHead("Handlers", isAdmin && button("Upload…", () => askToUpload(null, refresh))),
    error.element,
    h("div", { class: "card" }, list),
  ];
}

/**
 * @param {HandlerInfo | null} old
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
        "The server compiles and validates the file first, which can take a few seconds.",
        !!old &&
          " Every container that uses this handler then runs the new code, with the same grants.",
      ),
    ],
    async act() {
      /** @type {HandlerInfo} */
      const handler = await call("PUT", path`/handlers/${name.value.trim()}`, {
        body: file.files?.[0],
        headers: old ? { "if-match": old.etag } : { "if-none-match": "*" },
      });
      return `${handler.name} is now at version ${handler.version.slice(0, 12)}.`;
    },
    done,
  });
}
