import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { build, folderOf, importsOf, kit, tryBuild } from "./support.mjs";

const templateFile = path.join(kit, "template/handler.c");
const template = fs.readFileSync(templateFile, "utf8");
const inputsOf = (out) => fs.readFileSync(`${out}.inputs`, "utf8").trimEnd().split("\n").sort();

test("the template imports no history, approvals, store or WASI", () => {
  const from = new Set(importsOf(build(templateFile)).map(({ module }) => module));
  assert.deepEqual([...from].sort(), [
    "outbound:handler/http@0.1.0",
    "outbound:handler/invocation@0.1.0",
  ]);
});

test("a copy of the SDK builds a folder, and lists only the user's files", () => {
  const files = {
    "handler.c": `#include "lib/seven.h"\n${template}`,
    "lib/seven.h": "int seven(void);\n",
    "seven.c": '#include "lib/seven.h"\nint seven(void) { return 7; }\n',
  };
  const folder = folderOf(files);
  const sdk = path.join(folder, ".outbound");
  fs.cpSync(path.join(kit, "sdk"), sdk, { recursive: true, dereference: true });
  const out = build(path.join(folder, "handler.c"), { sdk, tools: path.join(folder, "tools") });
  assert.deepEqual(
    inputsOf(out),
    Object.keys(files).map((name) => path.join(folder, name)),
  );
});

test("a lone file of another name is built without its neighbours", () => {
  const entry = path.join(folderOf({ "mine.c": template, "broken.c": "?" }), "mine.c");
  assert.deepEqual(inputsOf(build(entry)), [entry]);
});

for (const [mistake, source, message] of [
  ["a syntax error", "\nint broken = ;", /handler\.c:2:14: error/],
  [
    "an ignored error",
    '#include <outbound.h>\nvoid f(void) { ob_store_put("k", "", 0); }',
    /handler\.c:2:16: error: ignoring return value/,
  ],
  ["a missing ob_handle", "int other;", /handler\.c: error: define ob_error \*ob_handle/],
  [
    "an undefined function",
    `int absent(void);\n${template.replace("return", "absent(); return")}`,
    /handler\.c: undefined symbol: absent/,
  ],
]) {
  test(`${mistake} is reported with the user's file`, () => {
    const entry = path.join(folderOf({ "handler.c": source }), "handler.c");
    const { status, stderr, out } = tryBuild(entry);
    assert.equal(status, 1);
    assert.match(stderr, message);
    assert.ok(!fs.existsSync(out));
  });
}

test("it says what to install when WASI_SDK_PATH has no compiler", () => {
  const { status, stderr } = tryBuild(templateFile, { env: { WASI_SDK_PATH: folderOf({}) } });
  assert.equal(status, 1);
  assert.match(stderr, /there is no .*bin\/clang[^]*apt-get install clang lld wasi-libc/);
});

test("it says what to install when the compiler has no C library", () => {
  const folder = folderOf({ "bin/clang": '#!/bin/sh\nexec clang "$@"\n' });
  fs.chmodSync(path.join(folder, "bin/clang"), 0o755);
  const { status, stderr } = tryBuild(templateFile, { env: { WASI_SDK_PATH: folder } });
  assert.equal(status, 1);
  assert.match(stderr, /cannot build for WASI[^]*apt-get install clang lld wasi-libc/);
});
