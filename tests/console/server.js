// Runs a real server, a loopback origin for every host name, and workloads that use the proxy.

import assert from "node:assert/strict";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { callApi, exchange, startOrigin, startServer } from "../harness/harness.mjs";

export { binary, guest, readUntil } from "../harness/harness.mjs";

export class Server {
  /** Each request that reached the origin, as "METHOD HOST/PATH". */
  seen = [];
  /** The origin delays requests for `/held`. Each of these functions answers one. */
  held = [];

  /** Starts the origin, and writes the configuration. */
  async prepare() {
    this.dir = await mkdtemp(join(tmpdir(), "outbound-"));
    this.stateDir = join(this.dir, "state");
    const origin = await startOrigin(async (incoming, response) => {
      const { method, url, headers } = incoming;
      this.lastBody = await text(incoming).catch(() => null);
      this.seen.push(`${method} ${headers.host}${url}`);
      response.statusCode = url === "/broken" ? 503 : 200;
      if (url === "/held") this.held.push(() => response.end("origin"));
      else response.end("origin");
    });
    this.origin = origin.server;
    await writeFile(join(this.dir, "outbound.toml"), origin.config);
  }

  /** The spawn options for an `outbound` command. */
  get options() {
    return { cwd: this.dir, env: { HOME: this.dir, PATH: process.env.PATH } };
  }

  /** Starts `serve`. After a `kill`, it reuses the same ports. */
  async serve() {
    const [api, proxy] = [this.url, this.proxy].map((url) => (url ? new URL(url).port : 0));
    const flags = [`--listen=127.0.0.1:${api}`, `--proxy-listen=127.0.0.1:${proxy}`];
    const { child, exited, url } = await startServer(this.dir, flags, this.options.env);
    Object.assign(this, { process: child, exited, url });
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
  api(method, route, body) {
    return callApi(this.stateDir, method, route, body);
  }

  /** Returns the status of an API call made with `token`. */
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
  constructor(server, proxy) {
    Object.assign(this, { server, proxy });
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
    const before = this.server.seen.length;
    const { status, body } = await this.send(line, options);
    assert.deepEqual([status, body, this.server.seen.slice(before)], [200, "origin", [line]]);
  }

  async isDenied(line, code, options) {
    const before = this.server.seen.length;
    const { body } = await this.send(line, options);
    assert.deepEqual(this.server.seen.slice(before), []);
    assert.equal(JSON.parse(body).error.code, code);
  }
}
