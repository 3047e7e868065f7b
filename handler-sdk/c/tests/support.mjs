import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after } from "node:test";

import { binary } from "../../../tests/harness/harness.mjs";

export const root = path.resolve(import.meta.dirname, "../../..");
export const kit = path.join(root, "handler-sdk/c/kit");
export const outbound = binary;

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "outbound-c-"));
after(() => fs.rmSync(scratch, { recursive: true }));

/** A new folder with these files, under a name that shells and makefiles must quote. */
export function folderOf(files) {
  const folder = fs.mkdtempSync(path.join(scratch, "a #$'b"));
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), text);
  }
  return folder;
}

export function tryBuild(entry, options = {}) {
  const { sdk = path.join(kit, "sdk"), tools = path.join(root, "target/toolchains/c") } = options;
  const out = path.join(folderOf({}), "out.wasm");
  const { status, stderr } = spawnSync("/bin/sh", [path.join(sdk, "build.sh"), entry, out, tools], {
    encoding: "utf8",
    env: { ...process.env, ...options.env },
  });
  return { status, stderr, out };
}

/** Builds a handler, asserts that there were no warnings, and returns the module's path. */
export function build(entry, options) {
  const { status, stderr, out } = tryBuild(entry, options);
  assert.equal(status, 0, stderr);
  assert.doesNotMatch(stderr, /warning/);
  return out;
}

export function importsOf(file) {
  return WebAssembly.Module.imports(new WebAssembly.Module(fs.readFileSync(file)));
}

export function assertPasses(file, scenarios) {
  const run = spawnSync(outbound, ["handler", "test", file, "--scenarios", scenarios], {
    encoding: "utf8",
  });
  assert.ifError(run.error);
  assert.equal(run.status, 0, run.stdout + run.stderr);
}
