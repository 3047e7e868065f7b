// A real host, and an origin on loopback that every name leads to.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const target = fileURLToPath(new URL("../../target", import.meta.url));
export const binary = process.env.OUTBOUND_BIN ?? join(target, "debug/outbound");
export const guest = (name) => join(target, `wasm/wasm32-unknown-unknown/guest/${name}.wasm`);

async function exchange(options, body) {
  const sent = request({ agent: false, signal: AbortSignal.timeout(60_000), ...options });
  const [response] = await once(sent.end(body), "response");
  return { status: response.statusCode, body: await text(response) };
}

/** Resolves with the first line of `stream` that `pattern` matches, and with all before it. */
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

export class Host {
  /** Each request that reached the origin, as "METHOD HOST/PATH". */
  seen = [];
  /** What answers the requests for `/held`, which the origin keeps waiting. */
  held = [];

  constructor({ settings = "", parent = tmpdir() } = {}) {
    Object.assign(this, { settings, parent });
  }

  /** Starts the origin, and writes the configuration. */
  async prepare() {
    this.dir = await mkdtemp(join(this.parent, "outbound-"));
    this.stateDir = join(this.dir, "state");
    // A debug build takes seconds to compile the stock handlers, so the hosts share the result.
    const compiled = join(target, "tmp/compiled");
    for (const path of [compiled, this.stateDir]) {
      await mkdir(path, { recursive: true, mode: 0o700 });
    }
    await symlink(compiled, join(this.stateDir, "compiled"));

    this.origin = createServer(async (incoming, response) => {
      const { method, url, headers } = incoming;
      this.lastBody = await text(incoming).catch(() => null);
      this.seen.push(`${method} ${headers.host}${url}`);
      response.statusCode = url === "/broken" ? 503 : 200;
      if (url === "/held") this.held.push(() => response.end("origin"));
      else response.end("origin");
    });
    await once(this.origin.listen(0, "127.0.0.1"), "listening");
    const connectTo = `connectTo = { "*" = "127.0.0.1:${this.origin.address().port}" }`;
    await writeFile(join(this.dir, "outbound.toml"), `[upstream]\n${connectTo}\n${this.settings}`);
  }

  /** The options for a command of the binary. */
  get options() {
    return { cwd: this.dir, env: { HOME: this.dir, PATH: process.env.PATH } };
  }

  /** Starts `serve`; after a `kill`, on the same ports. */
  async serve() {
    const [api, proxy] = [this.url, this.proxy].map((url) => (url ? new URL(url).port : 0));
    const flags = `--config outbound.toml --listen 127.0.0.1:${api} --proxy-listen 127.0.0.1:${proxy}`;
    this.process = spawn(binary, ["serve", "--state-dir", this.stateDir, ...flags.split(" ")], {
      ...this.options,
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.exited = once(this.process, "exit");
    const log = await readUntil(this.process.stderr, /^outbound: ready$/);
    this.url = log.match(/^outbound: API on (\S+)$/m)[1];
  }

  async kill() {
    this.process?.kill("SIGKILL");
    await this.exited;
  }

  async stop() {
    await this.kill();
    this.origin?.close().closeAllConnections();
    if (this.dir) await rm(this.dir, { recursive: true });
  }

  /** Calls the API as an admin, over its socket. */
  async api(method, route, body) {
    const socketPath = join(this.stateDir, "control.sock");
    const bytes = Buffer.isBuffer(body) ? body : JSON.stringify(body);
    const reply = await exchange({ socketPath, method, path: `/v1${route}` }, bytes);
    assert.ok(reply.status < 300, `${method} ${route}: ${reply.body}`);
    return reply.body && JSON.parse(reply.body);
  }

  /** The status that the API gives to `token`. */
  async statusFor(token) {
    const headers = { authorization: `Bearer ${token}` };
    return (await fetch(`${this.url}/v1/caller`, { headers })).status;
  }

  async link(scope) {
    return (await this.api("POST", "/console/links", { scope })).url;
  }

  async token(scope) {
    return (await this.api("POST", "/tokens", { name: `for-${scope}`, scope })).token;
  }

  /** Registers a container, and returns the workload inside it. */
  async launch(id, policy = { allowedHosts: ["a.test"] }, labels = {}) {
    const { proxyUrl } = await this.api("PUT", `/containers/${id}`, { policy, labels });
    this.proxy = proxyUrl;
    return new Workload(this, new URL(proxyUrl));
  }
}

class Workload {
  constructor(host, proxy) {
    Object.assign(this, { host, proxy });
  }

  /** Sends `line`, which is "METHOD HOST/PATH", through the explicit proxy. */
  send(line, { headers = {}, body } = {}) {
    const { hostname, port, username, password } = this.proxy;
    const [method, url] = line.split(" ");
    const all = {
      host: url.split("/")[0],
      "proxy-authorization": `Basic ${btoa(`${username}:${password}`)}`,
      ...headers,
    };
    const options = { hostname, port, method, path: `http://${url}`, headers: all };
    return exchange(options, body && Buffer.from(body));
  }

  async passes(line, options) {
    const before = this.host.seen.length;
    const { status, body } = await this.send(line, options);
    assert.deepEqual([status, body, this.host.seen.slice(before)], [200, "origin", [line]]);
  }

  async isRefused(line, code, options) {
    const before = this.host.seen.length;
    const { body } = await this.send(line, options);
    assert.deepEqual(this.host.seen.slice(before), []);
    assert.equal(JSON.parse(body).error.code, code);
  }
}
