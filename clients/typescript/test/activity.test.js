import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { inspect } from "node:util";

import { Outbound } from "outbound-client";

import { collect, fails, startHarness } from "./harness.js";

test("the activity of all containers is filtered, followed and resumed", async (t) => {
  const { outbound } = await startHarness(t);
  const [a, b] = [outbound.container("a"), outbound.container("b")];
  for (const box of [a, b]) await box.put();
  await a.recordEvent({ name: "one" });
  await b.recordEvent({ name: "two" });
  await a.recordEvent({ name: "three" });
  const names = (options) => collect(outbound.activity({ kind: "event", ...options }), "action");
  const next = async (options) => {
    for await (const event of outbound.followActivity({ kind: "event", ...options })) return event;
  };

  assert.deepEqual(await names({ pageSize: 1 }), ["one", "two", "three"]);
  assert.deepEqual(await names({ container: "a" }), ["one", "three"]);
  assert.deepEqual(await names({ container: ["a", "b"], last: 2 }), ["two", "three"]);
  const { sequence, entry, skipped } = await next({ container: "b" });
  assert.deepEqual([entry.action, skipped], ["two", 0]);
  assert.equal((await next({ after: sequence })).entry.action, "three");
  assert.deepEqual(await names({ before: sequence }), ["one"]);

  const [last] = await collect(a.history({ last: 1 }));
  const earlier = await collect(a.history({ kind: "event", before: last.position }), "action");
  assert.deepEqual([last.action, earlier], ["three", ["one"]]);
});

test("the activity records who changed secrets, tokens and containers", async (t) => {
  const { outbound, url } = await startHarness(t);
  const after = (await outbound.auditHead()).sequence;
  const { token } = await outbound.createToken("ops", "admin");
  const box = new Outbound({ url, token }).container("box");
  await box.put();
  await box.setSecret("KEY", { value: "a-secret-value", hosts: ["a.test"] });
  assert.deepEqual(await collect(box.history({ kind: "admin" })), []);
  await box.delete();

  const entries = await collect(outbound.activity({ kind: "admin", after }));
  assert.deepEqual(
    entries.map(({ action, container, path, source }) => [action, container, path, source]),
    [
      ["token.create", "", "ops", "local"],
      ["container.create", "box", undefined, "token:ops"],
      ["secret.set", "box", "KEY", "token:ops"],
      ["container.delete", "box", undefined, "token:ops"],
    ],
  );
});

// A real server skips entries only for a follower that is 20,000 lines behind.
test("skipped lines are reported, and are not mistaken for entries", async (t) => {
  const server = createServer((_, response) => {
    response.setHeader("content-type", "text/event-stream");
    response.write('event: skipped\nid: 30000\ndata: {"count":29000}\n\n:\n\n');
    response.end('event: newer\ndata: {}\n\nid: 30001\ndata: {"position":8}\n\n');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const outbound = new Outbound({ url: `http://127.0.0.1:${server.address().port}` });

  assert.deepEqual(await collect(outbound.followActivity()), [
    { sequence: 30000, entry: null, skipped: 29000 },
    { sequence: 30001, entry: { position: 8 }, skipped: 0 },
  ]);
  assert.deepEqual(await collect(outbound.container("box").followHistory()), [{ position: 8 }]);
});

test("a denial is explained, fixed with an allowance, and counted in the overview", async (t) => {
  const harness = await startHarness(t);
  const guards = [{ handler: "rateLimit", params: { limit: 5 } }];
  const policy = { allowedHosts: ["a.test"], deniedHosts: ["c.test"], guards };
  const [box, workload] = await harness.launch({ policy });

  await workload.isDenied("b.test", "host-not-allowed");
  const [denied] = await collect(box.history({ state: "denied" }));
  assert.match((await box.getNotes(denied.id)).message, /b\.test/);

  const [allowance] = (await box.setAllowance("b.test", { forSeconds: 600 })).allowances;
  assert.ok(Date.parse(allowance.expiresAt) > Date.now());
  await workload.passes("b.test");
  await box.setAllowance("192.0.2.0/24");
  const { allowances } = await box.deleteAllowance("b.test");
  assert.deepEqual(allowances, [{ pattern: "192.0.2.0/24", expiresAt: null }]);
  await workload.isDenied("b.test", "host-not-allowed");
  await fails(box.setAllowance("c.test"), 409, "conflict");
  await fails(box.setAllowance("b.test", { forSeconds: NaN }), null, "invalid");

  const { milestones, budgets, traffic } = await box.overview();
  assert.match(milestones.at(-1).change, /b\.test/);
  assert.deepEqual([budgets[0].limit, budgets[0].spent], [5, 1]);
  assert.deepEqual(traffic.hosts, [{ host: "b.test", allowed: 1, denied: 2, failed: 0 }]);
});

test("a link to the console has its scope, and is not printed", async (t) => {
  const { outbound, url } = await startHarness(t);
  const link = await outbound.createConsoleLink({ scope: "read" });
  const code = link.url.split("#code=")[1];
  assert.ok(!inspect(link).includes(code));

  const signIn = { method: "POST", body: JSON.stringify({ code }) };
  const { token } = await (await fetch(`${url}/v1/console/session`, signIn)).json();
  assert.equal((await new Outbound({ url, token }).caller()).scope, "read");
  assert.deepEqual(await outbound.caller(), { name: "local", scope: "admin", tenant: null });
});
