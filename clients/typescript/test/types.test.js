import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import ts from "typescript";

test("the types check the params of each binding against its handler", () => {
  const options = { strict: true, module: ts.ModuleKind.NodeNext, types: [] };
  const host = ts.createCompilerHost(options);
  const usage = fileURLToPath(new URL("usage.ts", import.meta.url));
  const problems = ts.getPreEmitDiagnostics(ts.createProgram([usage], options, host));
  assert.equal(ts.formatDiagnostics(problems, host), "");
});
