// Runs the bundle's top level in QuickJS, and makes a component of the result.

import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { translate } from "../runtime/engine/backtrace.js";
import { SDK } from "./toolchain.mjs";

/**
 * @param {import("./toolchain.mjs").Toolchain} toolchain
 * @param {import("./bundle.mjs").Bundle} bundle
 */
export async function componentize(toolchain, { source, interfaces, positions }) {
  /** @type {typeof import("componentize-qjs")} */
  const quickjs = toolchain.require("componentize-qjs");
  const witPath = fs.mkdtempSync(join(tmpdir(), "outbound-js-"));
  try {
    writeWit(witPath, interfaces);
    return (await quickjs.componentize({ witPath, jsSource: source, sync: true })).component;
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    const [, thrown] = message.split("<thrown>");
    if (thrown === undefined) throw error;
    const report = translate(thrown, positions);
    throw new Error(`The handler failed to load: ${report}`, { cause: error });
  } finally {
    fs.rmSync(witPath, { recursive: true, force: true });
  }
}

/**
 * Writes the `checked-handler` world with only these imports. The server enables features by
 * import.
 * @param {string} folder
 * @param {string[]} interfaces
 */
function writeWit(folder, interfaces) {
  const wasi = fs.readdirSync(join(SDK, "wasi")).map((name) => join(SDK, "wasi", name));
  fs.mkdirSync(join(folder, "deps"));
  for (const [index, path] of [join(SDK, "wit", "handler.wit"), ...wasi].entries()) {
    fs.writeFileSync(join(folder, "deps", `${index}.wit`), fs.readFileSync(path));
  }
  const world = `package outbound:javascript;

    world handler {
      ${interfaces.map((name) => `import ${name};`).join("\n")}
      use outbound:handler/http@0.1.0.{request, action, error};
      use outbound:handler/invocation@0.1.0.{context};
      export handle: func(request: request, context: context) -> result<action, error>;
      export check-params: func(params: string) -> result<_, string>;
    }`;
  fs.writeFileSync(join(folder, "world.wit"), world);
}
