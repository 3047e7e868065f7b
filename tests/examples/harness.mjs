// Helpers for the examples' tests. `scripts/test examples` provides the engine.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import * as harness from "../harness/harness.mjs";

export const scratch = () => mkdtemp(join(tmpdir(), "t-"));

/** Returns standard output. On failure, the error has `code`, `stdout` and `stderr`. */
export function run(program, args, { env, cwd } = {}) {
  const options = { cwd, env: { ...process.env, ...env }, timeout: 120_000 };
  const running = promisify(execFile)(program, args, options);
  const output = running.then(({ stdout }) => stdout.trim());
  return Object.assign(output, { child: running.child });
}

export const docker = (...args) => run("docker", args);

/** Lists the containers, volumes and custom networks that remain in the engine. */
export async function leftovers() {
  const lists = [
    docker("ps", "--all", "--format", "{{.Names}}"),
    docker("volume", "ls", "--quiet"),
    docker("network", "ls", "--filter", "type=custom", "--format", "{{.Name}}"),
  ];
  return (await Promise.all(lists)).filter(Boolean);
}

/** An HTTPS server that stands in for GitHub and npm. `seen` lists its requests. */
export async function startOrigin(t, dir) {
  const handler = ({ headers, url }, response) => {
    const request = { url: headers.host + url, authorization: headers.authorization };
    origin.seen.push(request);
    origin.answer(request, response);
  };
  const names = ["api.github.com", "registry.npmjs.org"];
  const { config, stop } = await harness.startOrigin(handler, { names, dir, ip: "192.0.2.1" });
  t.after(stop);
  const origin = { config, seen: [], answer: (_, response) => response.end("origin") };
  return origin;
}

/** Fails unless the container is running and `docker inspect` does not show `secret`. */
export async function assertLacks(container, secret) {
  const description = await docker("inspect", container);
  assert.ok(JSON.parse(description)[0].State.Running);
  assert.ok(!description.includes(secret));
}
