// Local images, and an origin that every name leads to. scripts/test-examples provides the engine.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const ORIGIN_ADDRESS = "192.0.2.1";

export const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const scratch = () => mkdtemp(join(tmpdir(), "t-"));

/** Returns standard output. A failure has `code`, `stdout` and `stderr`. */
export function run(program, args, { env, cwd } = {}) {
  const options = { cwd, env: { ...process.env, ...env }, timeout: 120_000 };
  const running = promisify(execFile)(program, args, options);
  const output = running.then(({ stdout }) => stdout.trim());
  return Object.assign(output, { child: running.child });
}

export const docker = (...args) => run("docker", args);

/** What the engine holds besides images and its own networks. */
export async function leftovers() {
  const lists = [
    docker("ps", "--all", "--format", "{{.Names}}"),
    docker("volume", "ls", "--quiet"),
    docker("network", "ls", "--filter", "type=custom", "--format", "{{.Name}}"),
  ];
  return (await Promise.all(lists)).filter(Boolean);
}

/** Repeats `check` until it does not throw. */
export async function eventually(check) {
  for (const deadline = Date.now() + 30_000; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Starts a program for the life of `t`, and waits until it prints `ready` on `stream`. */
export async function start(t, program, args, stream, ready) {
  const child = spawn(program, args);
  const exited = once(child, "exit");
  t.after(() => {
    // An engine ends with its input, and a host with a signal.
    if (stream === "stdout") child.stdin.end();
    else child.kill();
    return exited;
  });
  child.stderr.resume();
  const log = [];
  await new Promise((resolve, reject) => {
    createInterface(child[stream])
      .on("line", (line) => (line === ready ? resolve() : log.push(line)))
      .on("close", () => reject(new Error(`${program} did not start:\n${log.join("\n")}`)));
  });
}

/** An HTTPS server that stands for GitHub and npm. `seen` has its requests. */
export async function startOrigin(t, directory) {
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
    -addext subjectAltName=DNS:api.github.com,DNS:registry.npmjs.org
    -addext basicConstraints=CA:FALSE -keyout key.pem -out origin.pem`;
  await run("openssl", request.split(/\s+/), { cwd: directory });
  const read = (name) => readFile(join(directory, name));
  const origin = { seen: [], answer: (_, response) => response.end("origin") };
  const server = createServer(
    { cert: await read("origin.pem"), key: await read("key.pem") },
    ({ headers, url }, response) => {
      const request = { url: headers.host + url, authorization: headers.authorization };
      origin.seen.push(request);
      origin.answer(request, response);
    },
  );
  await once(server.listen(0, ORIGIN_ADDRESS), "listening");
  t.after(() => server.close().closeAllConnections());
  origin.config = `
    [upstream]
    caFiles = ["origin.pem"]
    connectTo = { "*" = "${ORIGIN_ADDRESS}:${server.address().port}" }`;
  return origin;
}

/** Fails unless the container is running and no part of its description holds `secret`. */
export async function assertLacks(container, secret) {
  const description = await docker("inspect", container);
  assert.ok(JSON.parse(description)[0].State.Running);
  assert.ok(!description.includes(secret));
}
