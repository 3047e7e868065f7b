import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";

import { Outbound } from "outbound-client";

import { collect, fails, startHarness } from "./harness.js";

const open = (...guards) => ({ policy: { allowedHosts: ["a.test", "b.test"], guards } });

test("a history is filtered and paged", async (t) => {
  const [box, workload] = await (await startHarness(t)).launch(open());
  await workload.passes("a.test");
  await workload.passes("b.test", "-d", "x");
  await box.recordEvent({ name: "note", key: "k", amount: 3, attributes: { by: "me" } });

  const hosts = (filter) => collect(box.history({ kind: "request", ...filter }), "host");
  assert.deepEqual(await hosts({ pageSize: 1 }), ["a.test", "b.test"]);
  assert.deepEqual(await hosts({ host: "b.test" }), ["b.test"]);
  assert.deepEqual(await hosts({ method: ["GET", "PUT"], since: new Date(0) }), ["a.test"]);
  assert.deepEqual(await hosts({ state: ["denied", "failed"] }), []);
  assert.deepEqual(await hosts({ since: "2999-01-01T00:00:00+01:00" }), []);

  const [note] = await collect(box.history({ action: "note" }));
  assert.deepEqual(note.tags, [{ series: "event:note", key: "k", amount: 3 }]);
  assert.deepEqual([note.source, note.attributes], ["local", { by: "me" }]);
  assert.deepEqual(await collect(box.history({ kind: "event", after: note.position })), []);

  for (const filter of [{ state: "lost" }, { since: new Date(NaN) }, { after: -1 }]) {
    await fails(collect(box.history(filter)), 400, "invalid");
    await fails(collect(box.followHistory(filter)), 400, "invalid");
  }
});

test("a history is followed until the loop exits, an abort, a deletion or a disconnect", async (t) => {
  const harness = await startHarness(t);
  const [box] = await harness.launch();
  const follow = (of, options) =>
    of.followHistory({ kind: "event", ...options })[Symbol.asyncIterator]();
  await box.recordEvent({ name: "first" });

  const entries = follow(box);
  const first = (await entries.next()).value;
  const coming = entries.next();
  const attributes = { text: "é\u2028\n" };
  await box.recordEvent({ name: "second", attributes });
  assert.deepEqual([first.action, (await coming).value.attributes], ["first", attributes]);
  await entries.return();

  const control = new AbortController();
  const resumed = follow(box, { after: first.position, signal: control.signal });
  assert.equal((await resumed.next()).value.action, "second");
  const waiting = resumed.next();
  setImmediate(() => control.abort());
  await fails(waiting, null, "aborted");

  const last = follow(box, { after: first.position });
  await last.next();
  await box.delete();
  assert.ok((await last.next()).done);
  await fails(follow(box).next(), 404, "not-found");

  await box.put();
  await box.recordEvent({ name: "third" });
  const cut = follow(box);
  await cut.next();
  await harness.stopServer();
  await fails(cut.next(), null, "connection-failed");
});

test("an action is checked by guards, has one outcome, and taints the container", async (t) => {
  const harness = await startHarness(t);
  const params = { sources: { actions: ["fs:read"] }, except: { hosts: ["a.test"] } };
  const [, workload] = await harness.launch(open({ handler: "taint", params }));
  const { token } = await harness.outbound.createToken("hook", "events");
  const box = new Outbound({ url: harness.url, token }).container("box");
  await workload.passes("b.test");

  const { id, allowed } = await box.askAction({ name: "fs:read", resource: "/customers.csv" });
  assert.ok(allowed);
  await box.reportOutcome(id, "succeeded");
  await fails(box.reportOutcome(id, "failed"), 404, "not-found");

  await workload.passes("a.test");
  await workload.isDenied("b.test", "tainted");
  const verdict = await box.askAction({ name: "shell:exec", input: { command: "ls" } });
  assert.deepEqual([verdict.allowed, verdict.code], [false, "tainted"]);
  await fails(box.askAction({ name: "no name" }), 400, "invalid");
  await fails(collect(box.history()), 403, "forbidden");
});

test("a check reported as an event allows publishing, within a rate limit", async (t) => {
  const check = { publishes: { methods: ["POST"] }, subject: "header:commit" };
  const guards = [
    { handler: "requireCheck", params: check },
    { handler: "rateLimit", params: { limit: 1, windowSeconds: 600, count: "successes" } },
  ];
  const [box, workload] = await (await startHarness(t)).launch(open(...guards));
  const publish = ["-d", "x", "-H", "commit: abc"];

  const { id } = await box.recordEvent({ name: "check", key: "abc", state: "pending" });
  await workload.isDenied("a.test", "check-required", ...publish);
  await box.reportOutcome(id, "succeeded");
  await workload.passes("a.test", ...publish);
  await workload.isDenied("a.test", "rate-limited", ...publish);
});

test("the audit log's lines keep their hashes, and outlive the container", async (t) => {
  const harness = await startHarness(t);
  const [box] = await harness.launch();
  for (const name of ["a", "b", "c"]) await box.recordEvent({ name, attributes: { text: "é" } });
  await box.delete();

  const lines = await collect(harness.outbound.auditLines({ pageSize: 2 }));
  let head = { sequence: 0, hash: "" };
  for (const line of lines) {
    const { sequence, previous, hash } = JSON.parse(line);
    const hashed = line.slice(0, line.lastIndexOf(',"hash":'));
    assert.equal(createHash("sha256").update(hashed).digest("hex"), hash);
    assert.deepEqual([sequence, previous], [head.sequence + 1, head.hash]);
    head = { sequence, hash };
  }
  assert.ok(lines.length >= 3);
  assert.deepEqual(await harness.outbound.auditHead(), head);
  assert.deepEqual(await collect(harness.outbound.auditLines({ after: 2 })), lines.slice(2));
});
