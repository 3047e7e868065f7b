// A real host, an origin on loopback that every name leads to, and curl as the workload.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { Outbound, OutboundError } from "outbound-client";

const run = promisify(execFile);
const target = fileURLToPath(new URL("../../../target", import.meta.url));
const engines = fileURLToPath(new URL("../../../tests/engines", import.meta.url));
const binary = process.env.OUTBOUND_BIN ?? join(target, "debug/outbound");

export const auditWasm = () =>
  readFile(join(target, "wasm/wasm32-unknown-unknown/guest/audit.wasm"));

/** The `skip` of a test that needs an engine. */
export function lacksEngine() {
  const folders = [...process.env.PATH.split(":"), "/usr/sbin", "/sbin"];
  const isMissing = (name) => !folders.some((folder) => existsSync(join(folder, name)));
  const programs = ["dockerd", "docker", "busybox", "ip", "iptables"];
  const missing = process.geteuid() === 0 ? programs.find(isMissing) : "root";
  assert.ok(!missing || !process.env.CI, `nothing is skipped in CI, but ${missing} is missing`);
  return missing ? `SKIPPED: it needs ${missing}` : false;
}

/** Lives as long as the test `t`. With `engine` it has a Docker of its own, and an `image` there. */
export async function startRig(t, { tls = false, engine = false } = {}) {
  const rig = new Rig();
  t.after(() => rig.stop());
  await rig.start(tls, engine);
  return rig;
}

class Rig {
  /** The headers of each request that reached the origin. */
  seen = [];

  async start(tls, engine) {
    this.dir = await mkdtemp(join(tmpdir(), "outbound-"));
    this.stateDir = join(this.dir, "state");
    // A debug build takes seconds to compile the stock handlers, so the hosts share the result.
    const compiled = join(target, "tmp/compiled");
    for (const path of [compiled, this.stateDir]) {
      await mkdir(path, { recursive: true, mode: 0o700 });
    }
    await symlink(compiled, join(this.stateDir, "compiled"));
    if (engine) await this.#startEngine();
    await this.#startOrigin();
    await this.#startHost(tls);
    this.outbound = new Outbound({ stateDir: this.stateDir });
  }

  async #startEngine() {
    this.engine = spawn(join(engines, "start"), ["docker", join(this.dir, "engine")], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    this.engineExited = once(this.engine, "exit");
    const [said] = await Promise.race([once(this.engine.stdout, "data"), this.engineExited]);
    assert.equal(String(said), "ready\n", "the engine did not start");
    // No job here runs the probe, so any file spares building it.
    const script = `"$0"/root-file-system busybox image /bin/busybox
      tar -C image -c . | engine/bin/docker import --change 'ENV PATH=/bin' -`;
    this.image = (await run("sh", ["-ec", script, engines], { cwd: this.dir })).stdout.trim();
  }

  async #startOrigin() {
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
      -addext subjectAltName=DNS:a.test,DNS:b.test,DNS:c.test,IP:127.0.0.1
      -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem`;
    await run("openssl", request.split(/\s+/), { cwd: this.dir });
    this.cert = await readFile(join(this.dir, "cert.pem"), "utf8");
    const key = await readFile(join(this.dir, "key.pem"));
    this.origin = createServer({ cert: this.cert, key }, ({ headers }, response) => {
      this.seen.push(headers);
      response.end("origin");
    });
    await once(this.origin.listen(0, "127.0.0.1"), "listening");
    this.originAddress = `127.0.0.1:${this.origin.address().port}`;
  }

  async #startHost(tls) {
    const config = `[upstream]
      caFiles = ["cert.pem"]
      connectTo = { "*" = "${this.originAddress}" }`;
    await writeFile(join(this.dir, "outbound.toml"), config);
    const flags = `--config outbound.toml --proxy-listen 127.0.0.1:0 --listen 127.0.0.1:0
      ${tls ? "--tls-cert cert.pem --tls-key key.pem" : ""}`;
    this.host = spawn(binary, ["serve", "--state-dir", this.stateDir, ...flags.match(/\S+/g)], {
      cwd: this.dir,
      // The host finds the rig's engine or none, and never the machine's.
      env: { HOME: this.dir, PATH: join(this.dir, "engine/bin") },
      stdio: ["ignore", "ignore", "pipe"],
    });
    await once(this.host, "spawn");
    this.exited = once(this.host, "exit");

    let log = "";
    await new Promise((resolve, reject) => {
      createInterface(this.host.stderr)
        .on("line", (line) => (line === "outbound: ready" ? resolve() : (log += `${line}\n`)))
        .on("close", () => reject(new Error(`the host did not start:\n${log}`)));
      setTimeout(() => reject(new Error(`the host is not ready:\n${log}`)), 60_000).unref();
    });
    this.url = log.match(/^outbound: API on (\S+)$/m)[1];
  }

  async stopHost() {
    this.host?.kill("SIGKILL");
    await this.exited;
  }

  async stop() {
    await this.stopHost();
    this.engine?.stdin.end();
    await this.engineExited;
    this.origin?.close().closeAllConnections();
    await rm(this.dir, { recursive: true });
  }

  /** Registers a container, and returns it with the workload inside it. */
  async launch(spec, id = "box") {
    const box = this.outbound.container(id);
    const { caPem, proxyUrl } = await box.put(spec);
    const caFile = join(this.dir, `${id}.pem`);
    await writeFile(caFile, caPem);
    return [box, new Workload(this.seen, ["--proxy", proxyUrl, "--cacert", caFile])];
  }
}

class Workload {
  constructor(seen, flags) {
    this.seen = seen;
    this.flags = ["-q", "-sS", "--max-time", "30", "--noproxy", "", ...flags];
  }

  async curl(host, ...flags) {
    const before = this.seen.length;
    const args = [...this.flags, ...flags, "-w", "%{http_code}", `https://${host}/`];
    const { stdout } = await run("curl", args);
    const arrived = this.seen.slice(before);
    return { status: Number(stdout.slice(-3)), body: stdout.slice(0, -3), arrived };
  }

  /** Returns the headers that the origin saw. */
  async passes(host, ...flags) {
    const { status, body, arrived } = await this.curl(host, ...flags);
    assert.deepEqual([status, body, arrived.length], [200, "origin", 1]);
    return arrived[0];
  }

  async isRefused(host, code, ...flags) {
    const { body, arrived } = await this.curl(host, ...flags);
    assert.deepEqual(arrived, []);
    assert.equal(JSON.parse(body).error.code, code);
  }
}

/** Returns the error that `call`, a promise or a function, fails with. */
export async function fails(call, status, code) {
  try {
    await (typeof call === "function" ? call() : call);
  } catch (error) {
    assert.ok(error instanceof OutboundError, error);
    assert.deepEqual([error.status, error.code], [status, code], error.message);
    return error;
  }
  assert.fail(`expected ${code}`);
}

export async function collect(items, key) {
  const values = [];
  for await (const item of items) values.push(key ? item[key] : item);
  return values;
}
