import assert from "node:assert/strict";
import { mkdir, rm, symlink } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";

import { Outbound } from "outbound-client";

import { collect, fails, startHarness } from "./harness.js";

/** Creates a client with `variables` set, ignoring the user's own environment. */
function withEnvironment(harness, variables, options) {
  const saved = { ...process.env };
  const names = ["OUTBOUND_HOST", "OUTBOUND_TOKEN", "OUTBOUND_STATE_DIR", "XDG_STATE_HOME"];
  const blank = Object.fromEntries(names.map((name) => [name, ""]));
  Object.assign(process.env, blank, { HOME: join(harness.dir, "nowhere") }, variables);
  try {
    return new Outbound(options);
  } finally {
    Object.assign(process.env, blank, saved);
  }
}

test("a token works over TLS, within its scope, until it is deleted", async (t) => {
  const { outbound, url, cert: ca } = await startHarness(t, { tls: true });
  await outbound.container("box").put();
  const made = await outbound.createToken("viewer", "read");
  const viewer = new Outbound({ url, ca, token: `${made.token}\n` });
  const box = viewer.container("box");

  assert.equal((await box.get()).proxyUrl, null);
  assert.deepEqual(await collect(outbound.listTokens(), "scope"), ["read"]);
  const errors = [
    await fails(box.delete(), 403, "forbidden"),
    await fails(viewer.putHandler("big", Buffer.alloc(16 << 20)), 403, "forbidden"),
    await fails(new Outbound({ url, token: made.token }).health(), null, "connection-failed"),
  ];
  await outbound.deleteToken("viewer");
  errors.push(await fails(box.get(), 401, "unauthorized"));
  assert.ok((await viewer.health()).version);

  const shown = inspect([made, viewer, box, errors], { depth: null, showHidden: true });
  assert.ok(!shown.includes(made.token));
});

test("a token for one container is invalid for others, and is deleted with it", async (t) => {
  const { outbound, url } = await startHarness(t);
  for (const id of ["box", "other"]) await outbound.container(id).put();
  const bound = await outbound.createToken("bound", "attach", { container: "box" });
  const free = await outbound.createToken("free", "attach");
  const get = ({ token }, id) => new Outbound({ url, token }).container(id).get();

  assert.deepEqual([bound.container, free.container], ["box", null]);
  assert.deepEqual(await collect(outbound.listTokens(), "container"), ["box", null]);
  await get(bound, "box");
  await get(free, "other");
  await fails(get(bound, "other"), 403, "forbidden");
  await fails(outbound.createToken("wide", "admin", { container: "box" }), 400, "invalid");

  await outbound.container("box").delete();
  assert.deepEqual(await collect(outbound.listTokens(), "name"), ["free"]);
  await fails(get(bound, "box"), 401, "unauthorized");
});

test("environment variables select the server", async (t) => {
  const harness = await startHarness(t);
  const { token } = await harness.outbound.createToken("ci", "admin");
  const nowhere = join(harness.dir, "nowhere");
  const stateHome = join(harness.dir, "home/.local/state");
  await mkdir(stateHome, { recursive: true });
  await symlink(harness.stateDir, join(stateHome, "outbound"));
  const remote = { OUTBOUND_HOST: `${harness.url}/`, OUTBOUND_TOKEN: token };
  const tokens = (...args) => collect(withEnvironment(harness, ...args).listTokens(), "name");

  for (const variables of [
    { ...remote, OUTBOUND_STATE_DIR: nowhere },
    { OUTBOUND_STATE_DIR: harness.stateDir, XDG_STATE_HOME: nowhere },
    { XDG_STATE_HOME: stateHome },
    { HOME: join(harness.dir, "home") },
  ]) {
    assert.deepEqual(await tokens(variables), ["ci"]);
  }
  await fails(tokens(remote, { stateDir: nowhere }), null, "connection-failed");
  await fails(tokens(remote, { url: harness.url }), 401, "unauthorized");
});

test("bad settings are rejected without echoing their values", async (t) => {
  const { url, stateDir } = await startHarness(t);

  for (const options of [
    { url: url.replace("//", "//user:hunter2@") },
    { url: `${url}?token=hunter2` },
    { url: "hunter2" },
    { url, token: "hunter2\nhunter2" },
    { url, stateDir },
    { stateDir, token: "hunter2" },
  ]) {
    const error = await fails(() => new Outbound(options), null, "invalid");
    assert.ok(!inspect(error).includes("hunter2"));
  }
});

test("a stalled, stopped or wrong server is an error", async (t) => {
  const harness = await startHarness(t);
  const origin = new Outbound({ url: `https://${harness.originAddress}`, ca: harness.cert });
  await fails(origin.health(), 200, "bad-reply");

  harness.server.kill("SIGSTOP");
  await fails(
    new Outbound({ stateDir: harness.stateDir, timeoutMs: 100 }).health(),
    null,
    "timeout",
  );
  await fails(harness.outbound.health({ signal: AbortSignal.timeout(100) }), null, "aborted");

  await harness.stopServer();
  const { message } = await fails(harness.outbound.health(), null, "connection-failed");
  assert.ok(message.includes(join(harness.stateDir, "control.sock")));
});

test("a server that has lost a database is unhealthy, and says why", async (t) => {
  const { outbound, stateDir } = await startHarness(t);
  assert.equal((await outbound.health()).status, "ok");
  await rm(join(stateDir, "state.db"));
  assert.match((await fails(outbound.health(), 503, "unhealthy")).message, /state\.db/);
});
