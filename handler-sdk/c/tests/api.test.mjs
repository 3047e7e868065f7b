// The imports are declared by hand, so these tests check them against the WIT.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { assertPasses, build, folderOf, importsOf, kit, root } from "./support.mjs";

const api = path.join(import.meta.dirname, "api");
const module = build(path.join(api, "handler.c"));
const read = (...parts) => fs.readFileSync(path.join(...parts), "utf8");

/** The core Wasm imports that correspond to the WIT's interfaces. */
function importsOfWit() {
  const names = [];
  let from, resource;
  for (const line of read(root, "wit/handler.wit").split("\n")) {
    const [, kind, opened] = line.match(/^ *(interface|resource) ([\w-]+) \{/) ?? [];
    const [, func, isStatic] = line.match(/^ *%?([\w-]+): (static )?func/) ?? [];
    const add = (name) => names.push(`outbound:handler/${from}@0.1.0 ${name}`);
    if (kind === "interface") from = opened;
    else if (kind === "resource") add(`[resource-drop]${(resource = opened)}`);
    else if (line === "  }") resource = undefined;
    else if (/^ *constructor\(/.test(line)) add(`[constructor]${resource}`);
    else if (func && resource) add(`[${isStatic ? "static" : "method"}]${resource}.${func}`);
    else if (func) add(func);
  }
  return names;
}

test("the test handler imports all of the WIT, and nothing else", () => {
  const imported = importsOf(module).map(({ module, name }) => `${module} ${name}`);
  assert.deepEqual(imported.sort(), importsOfWit().sort());
});

test("the test handler calls every function of the header", () => {
  const header = read(kit, "sdk/include/outbound.h");
  const macros = header.match(/^#define (.*\\\n)*.*/gm).join();
  const callers = macros + fs.readdirSync(api).map((name) => read(api, name));
  const unused = header.match(/\bob_\w+\(/g).filter((call) => !callers.includes(call));
  assert.deepEqual(unused, []);
});

test("the test handler passes its scenarios", () => {
  assertPasses(module, path.join(api, "scenarios.toml"));
});

test("the C library's output, clock and randomness work", () => {
  const folder = folderOf({
    "handler.c": `
      #include <outbound.h>
      #include <stdio.h>
      #include <time.h>
      #include <unistd.h>
      ob_error *ob_handle(ob_request *request, const ob_context *context) {
        (void)context;
        char random[8];
        printf("clock %d, random %d", time(NULL) > 0, getentropy(random, sizeof random) == 0);
        return ob_forward(request);
      }`,
    "scenarios.toml": `
      [[scenario]]
      name = "it prints"
      request.url = "https://api.test/"
      logged = "clock 1, random 1"`,
  });
  assertPasses(build(path.join(folder, "handler.c")), path.join(folder, "scenarios.toml"));
});
