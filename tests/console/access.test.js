// Signing in and out, scopes, other origins, and a host that goes away.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp } from "node:fs/promises";
import { test } from "node:test";
import { promisify } from "node:util";

import { go } from "./browser.js";
import { binary, readUntil } from "./host.js";
import { button, confirm, drawer, eventually, needsApproval, openConsole } from "./rig.js";
import { region, row, says, shows, startHost, subjects, visit } from "./rig.js";

const pages = (page) => page.locator("nav a");
const storedToken = (page) => page.evaluate(() => sessionStorage.getItem("outbound-token"));

async function paste(page, token) {
  await page.getByLabel("API token").fill(token);
  await button(page, "Sign in").click();
}

test("a link signs in once, and signing out ends its session", async (t) => {
  const host = await startHost(t);
  const command = ["console", "--state-dir", host.stateDir];
  const link = (await promisify(execFile)(binary, command, host.options)).stdout.trim();
  const page = await visit(t, link);
  await says(page.locator("main"), "No requests yet");
  assert.equal(new URL(page.url()).hash, "#/activity");
  assert.deepEqual(await page.context().cookies(), []);
  await page.reload();
  await shows(pages(page), ["Activity", "Containers", "Approvals", "Handlers"]);

  const second = await visit(t, link);
  await says(second.locator("main"), "This link has been used");
  assert.equal(await storedToken(second), null);
  // Only the fragment changes, so the page is not loaded again.
  await second.goto(await host.link("approver"));
  await shows(pages(second), ["Approvals"]);

  const token = await storedToken(page);
  assert.equal(await host.statusFor(token), 200);
  await button(page, "Sign out").click();
  await says(page.locator("main"), "You are signed out.");
  assert.equal(await storedToken(page), null);
  await eventually(async () => assert.equal(await host.statusFor(token), 401));
});

test("a pasted token signs in until it is revoked", async (t) => {
  const host = await startHost(t);
  const page = await visit(t, host.url);
  await paste(page, "wrong");
  await says(page.getByRole("alert"), "does not know this token");
  await paste(page, "not a token…");
  await says(page.getByRole("alert"), "That is not a token");
  for (const scope of ["attach", "events"]) {
    await paste(page, await host.token(scope));
    await says(page.locator("main"), `Its scope is ${scope}`);
    await shows(pages(page), []);
    await button(page, "Sign out").click();
  }
  await paste(page, await host.token("read"));
  await says(page.locator(".status"), "Live");
  await host.api("DELETE", "/tokens/for-read");
  await says(page.locator("main"), "the token was revoked");
  await shows(pages(page), []);
});

test("a reader is offered no change, and an approver only approvals", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", needsApproval);
  await box.isRefused("GET b.test/", "host-not-allowed");
  await box.isRefused("POST a.test/deploy", "approval-required");

  const reader = await openConsole(t, host, "containers/box", { scope: "read" });
  await shows(pages(reader), ["Activity", "Containers", "Handlers"]);
  await says(region(reader, "Denials by host"), "b.test");
  await says(region(reader, "Policy"), "requireApproval");
  const changes = reader.getByRole("button", { name: /^(Allow|Swap|Set|Lock|Upload)/ });
  await row(reader, "b.test").click();
  await says(drawer(reader), "host-not-allowed");
  assert.equal(await reader.locator("button", { hasText: /^(Allow|Swap|Set|Lock)/ }).count(), 0);
  await go(reader, "handlers");
  await says(reader.locator("table"), "noHttp");
  assert.equal(await changes.count(), 0);
  await go(reader, "approvals");
  await shows(reader.locator("h1"), ["Activity"]);

  const approver = await openConsole(t, host, "containers/box", { scope: "approver" });
  await shows(pages(approver), ["Approvals1"]);
  await button(approver, "Grant").click();
  await says(approver.locator("article"), "granted");
  assert.equal(await approver.locator("main a").count(), 0);
  await box.passes("POST a.test/deploy");
});

test("run --console shows the command's requests, and can allow them", async (t) => {
  const host = await startHost(t, { serve: false });
  const script = "curl -s http://b.test/first; read -r _; curl -s http://b.test/second; read -r _";
  const flags = "run --console --config ../outbound.toml --allow a.test -- sh -c".split(" ");
  const cwd = await mkdtemp(`${host.dir}/project-`);
  host.process = spawn(binary, [...flags, script], { ...host.options, cwd });
  host.exited = once(host.process, "exit");
  const log = await readUntil(host.process.stderr, /#code=/);

  const page = await visit(t, log.match(/http:\S+#code=\S+/)[0]);
  await row(page, "b.test/first").click();
  assert.deepEqual(host.seen, []);
  await button(page, "Allow this host…").click();
  await confirm(page, "Allow");
  await button(page, "Close").click();
  host.process.stdin.write("\n");
  await says(row(page, "b.test/second"), "200");
  assert.deepEqual(host.seen, ["GET b.test/second"]);

  host.process.stdin.end("\n");
  assert.deepEqual(await host.exited, [0, null]);
  await says(page.locator("#gone:visible"), "The host does not answer");
});

test("another origin can neither frame the console nor call the API", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box");
  const [token, link] = [await host.token("admin"), await host.link()];
  const other = await visit(t, `http://127.0.0.1:${host.origin.address().port}/`);
  await other.context().unrouteAll();

  const results = await other.evaluate(
    async ({ url, token, link }) => {
      const frame = Object.assign(document.createElement("iframe"), { src: link });
      await new Promise((resolve) =>
        document.body.append(Object.assign(frame, { onload: resolve })),
      );
      const headers = { authorization: `Bearer ${token}` };
      const lock = { method: "PUT", headers, body: '{"handler": "noHttp"}' };
      const code = JSON.stringify({ code: link.split("#code=")[1] });
      const calls = await Promise.allSettled([
        fetch(`${url}/v1/containers`, { headers }),
        fetch(`${url}/v1/containers/box/outbound-handler`, lock),
        fetch(`${url}/v1/console/session`, { method: "POST", body: code }),
      ]);
      return calls.map((call) => call.status);
    },
    { url: host.url, token, link },
  );
  assert.deepEqual(results, ["rejected", "rejected", "rejected"]);
  assert.match(other.faults.splice(0).join(), /frame-ancestors/);
  assert.equal(await other.frames()[1].locator("#top").count(), 0);

  await box.passes("GET a.test/");
  // Neither the frame nor the call has used the link up.
  await shows(subjects(await visit(t, link)).first(), ["a.test/"]);
});

test("it says when the host is gone, and carries on when it is back", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box");
  const page = await visit(t, host.url);
  await paste(page, await host.token("admin"));
  await box.passes("GET a.test/before");
  await says(row(page, "a.test/before"), "200");

  await host.kill();
  await says(page.locator("#gone:visible"), "The host does not answer");
  await says(page.locator(".status"), "Not connected");
  await host.serve();
  await box.passes("GET a.test/after");
  await says(row(page, "a.test/after"), "200");
  assert.equal(await page.locator("#gone").isVisible(), false);
});
