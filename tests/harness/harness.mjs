// Starts `outbound serve`, origins and container engines, for the tests written in JavaScript.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, readFile, symlink } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const inCheckout = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const binary = resolve(process.env.OUTBOUND_BIN || inCheckout("target/optimised/outbound"));
export const guest = (name) => inCheckout(`target/wasm/wasm32-unknown-unknown/guest/${name}.wasm`);

/** Repeats `check` until it does not throw. */
export async function eventually(check) {
  for (const deadline = Date.now() + 30_000; ; await sleep(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Resolves with the lines of `stream`, up to and including the first that matches `pattern`. */
export function readUntil(stream, pattern) {
  let log = "";
  return new Promise((resolve, reject) => {
    const fail = () => reject(new Error(`no line matches ${pattern}:\n${log}`));
    setTimeout(fail, 120_000).unref();
    createInterface(stream)
      .on("line", (line) => {
        log += `${line}\n`;
        if (pattern.test(line)) resolve(log);
      })
      .on("close", fail);
  });
}

/** Sends one HTTP request, and returns the status and the body. */
export async function exchange(options, body) {
  const sent = http.request({ agent: false, signal: AbortSignal.timeout(60_000), ...options });
  const [response] = await once(sent.end(body), "response");
  return { status: response.statusCode, body: await text(response) };
}

/** Calls /v1ROUTE on the control socket in `stateDir`. The call must succeed. */
export async function callApi(stateDir, method, route, body) {
  const socketPath = join(stateDir, "control.sock");
  const bytes = Buffer.isBuffer(body) ? body : JSON.stringify(body);
  const reply = await exchange({ socketPath, method, path: `/v1${route}` }, bytes);
  assert.ok(reply.status < 300, `${method} ${route}: ${reply.body}`);
  return reply.body && JSON.parse(reply.body);
}

/** Runs `outbound serve` in `dir`, with the configuration outbound.toml and the state in state/. */
export async function startServer(dir, flags, env) {
  const stateDir = join(dir, "state");
  // Compiling the stock handlers takes seconds in a debug build, so servers share the result.
  const [shared, compiled] = [inCheckout("target/tmp/compiled"), join(stateDir, "compiled")];
  for (const path of [shared, stateDir]) await mkdir(path, { recursive: true, mode: 0o700 });
  if (!existsSync(compiled)) await symlink(shared, compiled);

  const args = ["serve", "--state-dir", stateDir, "--config", "outbound.toml", ...flags];
  const child = spawn(binary, args, { cwd: dir, env, stdio: ["ignore", "ignore", "pipe"] });
  await once(child, "spawn");
  const exited = once(child, "exit");
  const kill = () => (child.kill("SIGKILL"), exited);
  const log = await readUntil(child.stderr, /^outbound: ready$/).catch(async (error) => {
    await kill();
    throw error;
  });
  return { child, exited, kill, url: log.match(/^outbound: API on (\S+)$/m)?.[1] };
}

/**
 * Starts an origin. With `names` it serves HTTPS for them, and writes its certificate and key to
 * cert.pem and key.pem in `dir`. `config` is the TOML that sends every host name to the origin.
 */
export async function startOrigin(handler, { names, dir, ip = "127.0.0.1" } = {}) {
  let tls;
  if (names) {
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
      -addext subjectAltName=${names.map((name) => `DNS:${name}`)},IP:127.0.0.1
      -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem`;
    await promisify(execFile)("openssl", request.split(/\s+/), { cwd: dir });
    const read = (name) => readFile(join(dir, name), "utf8");
    tls = { cert: await read("cert.pem"), key: await read("key.pem") };
  }
  const server = tls ? https.createServer(tls, handler) : http.createServer(handler);
  await once(server.listen(0, ip), "listening");
  const address = `${ip}:${server.address().port}`;
  const caFiles = tls ? `caFiles = ["cert.pem"]\n` : "";
  const config = `\n[upstream]\n${caFiles}connectTo = { "*" = "${address}" }\n`;
  const stop = () => server.close().closeAllConnections();
  return { server, address, config, cert: tls?.cert, stop };
}

/** Runs a private Docker or Podman, with its client in HOME/bin. Returns a function that stops it. */
export async function startEngine(engine, home) {
  const stdio = ["pipe", "pipe", "inherit"];
  const child = spawn(inCheckout("tests/engines/start"), [engine, home], { stdio });
  const exited = once(child, "exit");
  await readUntil(child.stdout, /^ready$/);
  return () => (child.stdin.end(), exited);
}
