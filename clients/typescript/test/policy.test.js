import assert from "node:assert/strict";
import { test } from "node:test";

import { Outbound } from "outbound-client";

import { collect, fails, startHarness } from "./harness.js";

const open = { policy: { enableInternet: true } };

test("a container installs from allowed hosts, and is then blocked by noHttp", async (t) => {
  const [box, workload] = await (await startHarness(t)).launch(open);

  await box.setOutboundHandler("allowHosts", { allowedHostnames: ["a.test"] });
  await workload.passes("a.test");
  await workload.isDenied("b.test", "host-not-allowed");

  const { rules } = await box.setOutboundHandler("noHttp");
  assert.deepEqual(
    rules.map(({ role, tier, pattern, binding }) => [role, tier, pattern, binding.handler]),
    [["catchAll", "runtime", null, "noHttp"]],
  );
  await workload.isDenied("a.test", "no-http");

  await box.resetOutboundHandler();
  await workload.passes("a.test");
  await workload.passes("b.test");
});

test("a lockdown survives policy changes, which apply after it is lifted", async (t) => {
  const harness = await startHarness(t);
  const [box, workload] = await harness.launch(open);
  const { etag } = await box.setOutboundHandler("allowHosts", { allowedHostnames: ["a.test"] });
  const [summary] = await collect(harness.outbound.listContainers());
  assert.deepEqual([summary.locked, summary.etag], [false, etag]);
  const ask = () => box.askAction({ name: "shell:exec" });

  for (const reply of [await box.lock(), await box.lock()]) {
    assert.deepEqual(reply, { ...summary, locked: true });
  }
  assert.deepEqual(await collect(harness.outbound.listContainers(), "locked"), [true]);
  await workload.isDenied("a.test", "locked-down");
  const { allowed, code } = await ask();
  assert.deepEqual([allowed, code], [false, "locked-down"]);

  await box.setOutboundHandler("allowHosts", { allowedHostnames: ["b.test"] }, { ifMatch: etag });
  const { token } = await harness.outbound.createToken("reader", "read");
  await fails(
    new Outbound({ url: harness.url, token }).container(box.id).unlock(),
    403,
    "forbidden",
  );
  assert.equal((await box.get()).locked, true);
  await workload.isDenied("b.test", "locked-down");

  for (const reply of [await box.unlock(), await box.unlock()]) assert.equal(reply.locked, false);
  await workload.passes("b.test");
  await workload.isDenied("a.test", "host-not-allowed");
  assert.equal((await ask()).allowed, true);
  await fails(harness.outbound.container("other").lock(), 404, "not-found");
});

test("a catch-all can be narrowed, and can give priority to per-host rules", async (t) => {
  const [box, workload] = await (await startHarness(t)).launch(open);
  await box.setOutboundByHost("a.test", "readOnly");

  await box.setOutboundHandler("noHttp");
  await workload.isDenied("a.test", "no-http");
  await workload.isDenied("b.test", "no-http");

  await box.setOutboundHandler("noHttp", {}, { exclusive: false, except: { hosts: ["b.test"] } });
  await workload.passes("a.test");
  await workload.passes("b.test");
  await workload.isDenied("c.test", "no-http");

  await box.setOutboundHandler("noHttp", {}, { match: [{ methods: ["POST"] }] });
  await workload.passes("c.test");
});

test("per-host rules are merged, replaced and removed", async (t) => {
  const [box, workload] = await (await startHarness(t)).launch(open);
  const patterns = ({ rules }) => rules.map((rule) => rule.pattern).sort();

  await box.setOutboundByHost("a.test", "respond", { status: 418, body: "tea" });
  let state = await box.setOutboundByHost("b.test", "noHttp");
  assert.deepEqual(patterns(state), ["a.test", "b.test"]);
  assert.deepEqual(await workload.curl("a.test"), { status: 418, body: "tea", arrived: [] });
  await workload.isDenied("b.test", "no-http");

  assert.deepEqual(patterns(await box.removeOutboundByHost("b.test")), ["a.test"]);
  await workload.passes("b.test");

  state = await box.setOutboundByHosts({ "b.test": { handler: "readOnly" }, "c.test": "noHttp" });
  assert.deepEqual(patterns(state), ["b.test", "c.test"]);
  await workload.passes("a.test");
  await workload.isDenied("c.test", "no-http");

  state = await box.updateOutboundByHosts({ "a.test": "noHttp", "c.test": null });
  assert.deepEqual(patterns(state), ["a.test", "b.test"]);
  await workload.passes("c.test");

  assert.deepEqual(patterns(await box.resetOutboundByHosts()), []);
});

test("allowed hosts", async (t) => {
  const [box, workload] = await (await startHarness(t)).launch(open);

  await box.setAllowedHosts([]);
  await workload.isDenied("a.test", "host-not-allowed");
  await box.setAllowedHosts(["a.test"]);
  await box.allowHost("b.test");
  await workload.passes("a.test");
  await workload.passes("b.test");

  assert.deepEqual((await box.removeAllowedHost("a.test")).allowedHosts, ["b.test"]);
  await workload.isDenied("a.test", "host-not-allowed");
  const state = await box.updateAllowedHosts({ add: ["c.test"], remove: ["b.test"] });
  assert.deepEqual(state.allowedHosts, ["c.test"]);
  assert.equal((await box.resetAllowedHosts()).allowedHosts, null);
});

test("denied hosts", async (t) => {
  const harness = await startHarness(t);
  const [box, workload] = await harness.launch({
    policy: { ...open.policy, deniedHosts: ["c.test"] },
  });

  await box.setDeniedHosts(["a.test"]);
  await box.denyHost("b.test");
  await workload.isDenied("a.test", "host-denied");
  await workload.isDenied("b.test", "host-denied");

  await box.removeDeniedHost("a.test");
  await workload.passes("a.test");
  await box.updateDeniedHosts({ add: ["a.test"], remove: ["b.test"] });
  await workload.passes("b.test");
  assert.deepEqual((await box.resetDeniedHosts()).deniedHosts, ["c.test"]);
});

test("guards", async (t) => {
  const [box, workload] = await (await startHarness(t)).launch(open);

  await box.setGuards([{ handler: "readOnly" }]);
  await workload.passes("a.test");
  await workload.isDenied("a.test", "read-only", "-X", "POST");
  await box.resetGuards();
  await workload.passes("a.test", "-X", "POST");
});

test("explaining sends nothing", async (t) => {
  const harness = await startHarness(t);
  const [box] = await harness.launch({ policy: { allowedHosts: ["a.test"] } });
  await box.setOutboundByHost("a.test", "readOnly", {}, { match: { methods: ["POST"] } });

  assert.equal((await box.explain("https://b.test/")).outcome, "denied");
  assert.equal((await box.explain("https://a.test/?a=1&method=POST")).outcome, "forwarded");
  const { outcome, steps } = await box.explain(new URL("https://a.test/"), { method: "POST" });
  assert.equal(outcome, "handled");
  assert.ok(steps.some((step) => step.binding?.handler === "readOnly"));
  assert.deepEqual(harness.seen, []);
});

test("bad input names its cause and changes nothing", async (t) => {
  const [box] = await (await startHarness(t)).launch(open);
  const before = await box.get();

  for (const [call, cause] of [
    [() => box.setOutboundHandler("nothing"), /nothing/],
    [() => box.setOutboundHandler("allowHosts", { hosts: [] }), /hosts/],
    [() => box.setOutboundHandler("noHttp", {}, { exclusiv: true }), /exclusiv/],
    [() => box.allowHost("https://a.test/"), /a\.test/],
  ]) {
    assert.match((await fails(call, 400, "invalid")).message, cause);
  }
  await fails(box.setOutboundByHosts(new Map([["a.test", "noHttp"]])), null, "invalid");
  await fails(box.setDeniedHosts(["a".repeat(17 << 20)]), 413, "too-large");
  assert.deepEqual(await box.get(), before);
});

test("peers are described and explained, and have their own entry kinds", async (t) => {
  const box = (await startHarness(t)).outbound.container("box");
  const { peers } = await box.put({ policy: { peers: ["db:5432"] } });
  assert.deepEqual(peers, ["db:5432"]);
  assert.deepEqual((await box.setDeniedHosts([])).peers, peers);

  const { outcome, steps } = await box.explain("http://db:5432/");
  assert.deepEqual([outcome, steps.at(-1).stage], ["forwarded", "peers"]);
  assert.equal((await box.explain("http://db:5433/")).outcome, "denied");
  assert.deepEqual(await collect(box.history({ kind: ["peer", "inbound"] })), []);
});
