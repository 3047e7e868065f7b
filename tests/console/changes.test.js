// What the console changes, judged by what then reaches the origin.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { go } from "./browser.js";
import { guest } from "./host.js";
import { button, confirm, needsApproval, openConsole, prompt, region, row } from "./rig.js";
import { says, shows, startHost } from "./rig.js";

test("one click grants the request that is shown, and no other", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", needsApproval);
  const page = await openConsole(t, host, "approvals");
  await says(page.locator("main"), "No pending approvals");
  const [line, small, large] = ["POST a.test/pay?to=shop", { body: "5" }, { body: "5000" }];
  await box.isRefused(line, "approval-required", small);
  await box.isRefused(line, "approval-required", large);

  const cards = page.locator("article");
  await shows(cards.locator("pre"), ["5", "5000"]);
  const [first, second] = [cards.nth(0), cards.nth(1)];
  const { digest } = (await host.api("GET", "/approvals")).items[0];
  for (const part of ["POST http://a.test/pay?to=shop", "it changes production", digest]) {
    await says(first, part);
  }
  const place = await button(second, "Grant").boundingBox();
  const sent = page.waitForRequest((request) => request.method() === "POST");
  await button(first, "Grant").click();
  assert.deepEqual((await sent).postDataJSON(), { decision: "grant", digest });
  await shows(cards.getByRole("status"), ["granted", "pending"]);
  assert.deepEqual(await button(second, "Grant").boundingBox(), place);
  await box.isRefused(line, "approval-required", large);
  await box.passes(line, small);
  assert.equal(host.lastBody, "5");

  await button(second, "Deny").click();
  await shows(cards.getByRole("status"), ["spent", "denied"]);
  await box.isRefused(line, "approval-denied", large);
  await button(second, "Revoke").click();
  await shows(cards.getByRole("status"), ["spent", "revoked"]);
  await box.isRefused(line, "approval-required", { body: "x".repeat(70_000) });
  await button(page, "Clear decided").click();
  await shows(cards.getByRole("status"), ["pending"]);
  await says(cards, "Only the first 65,536 of 70,000 bytes are shown");
});

test("a denied host is allowed for a while or for good, and withdrawn", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", { allowedHosts: ["a.test"], deniedHosts: ["c.test"] });
  await box.isRefused("GET b.test/", "host-not-allowed");
  await box.isRefused("GET c.test/", "host-denied");
  const page = await openConsole(t, host, "containers/box");
  const expiry = async (name) => {
    const { allowances } = await host.api("GET", "/containers/box");
    return allowances.find(({ pattern }) => pattern === name).expiresAt;
  };

  await button(page, "Allow b.test").click();
  await page.getByLabel("How long").selectOption("For 8 hours");
  await confirm(page, "Allow");
  await box.passes("GET b.test/");
  assert.equal(Math.round((Date.parse(await expiry("b.test")) - Date.now()) / 3600_000), 8);
  await says(region(page, "Policy"), "b.test allowed until");
  await button(page, "Withdraw b.test").click();
  await confirm(page, "Withdraw");
  await box.isRefused("GET b.test/", "host-not-allowed");

  await row(page, "host-denied").click();
  await button(page, "Allow this host…").click();
  await page.getByLabel("How long").selectOption("For good");
  await button(prompt(page), "Allow").click();
  await says(prompt(page).getByRole("alert"), "deniedHosts");
  await box.isRefused("GET c.test/", "host-denied");
  await page.getByLabel("Take it off deniedHosts").check();
  await confirm(page, "Allow");
  await box.passes("GET c.test/");
  assert.equal(await expiry("c.test"), null);
  await button(page, "Close").click();

  await button(page, "Allow a host…").click();
  for (const [pattern, complaint] of [
    ["..", "only dots"],
    ["http://d.test/", "d.test"],
  ]) {
    await page.getByLabel("Host or pattern").fill(pattern);
    await button(prompt(page), "Allow").click();
    await says(prompt(page).getByRole("alert"), complaint);
  }
  await page.getByLabel("Host or pattern").fill("*.d.test");
  await says(prompt(page), "covers more than one host");
  await confirm(page, "Allow");
  await box.passes("GET api.d.test/");
});

const allowOnly = (name) => ({ handler: "allowHosts", params: { allowedHostnames: [name] } });
const badges = (page) => page.locator(".page-head .badge");

test("a lockdown stops every request, and lifting it leaves the policy from before", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", { enableInternet: true });
  const other = await host.launch("other");
  await host.api("PUT", "/containers/box/outbound-handler", allowOnly("a.test"));
  const before = await host.api("GET", "/containers/box");
  const page = await openConsole(t, host, "containers/box");
  await button(page, "Lock down…").click();
  await button(page, "Close").click();
  await box.passes("GET a.test/");

  await button(page, "Lock down…").click();
  await confirm(page, "Lock down");
  await box.isRefused("GET a.test/", "locked-down");
  await other.passes("GET a.test/");
  await shows(badges(page), ["locked down"]);
  await says(region(page, "Timeline"), "Locked the container down");

  await button(page, "Lift the lockdown…").click();
  await confirm(page, "Lift");
  await box.passes("GET a.test/");
  await box.isRefused("GET b.test/", "host-not-allowed");
  assert.deepEqual(await host.api("GET", "/containers/box"), before);
  await shows(badges(page), []);
  await says(region(page, "Timeline"), "Lifted the lockdown");
});

test("a handler that is swapped during a lockdown applies only once that is lifted", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", { outbound: allowOnly("a.test") });
  await host.api("PUT", "/containers/box/lockdown");
  const page = await openConsole(t, host, "containers/box");

  await button(page, "Swap catch-all").click();
  await page.getByLabel("Params").fill(JSON.stringify(allowOnly("b.test").params));
  assert.doesNotMatch(await prompt(page).textContent(), /ends the lockdown/);
  await confirm(page, "Swap");
  await says(region(page, "Policy"), "b.test");
  await shows(badges(page), ["locked down"]);
  await box.isRefused("GET b.test/", "locked-down");

  await button(page, "Lift the lockdown…").click();
  await confirm(page, "Lift");
  await box.passes("GET b.test/");
  await box.isRefused("GET a.test/", "host-not-allowed");
});

test("only a locked container has the badge, even if its history cannot be read", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", { outbound: { handler: "noHttp" } });
  const narrow = { ...allowOnly("a.test"), match: { hosts: ["a.test"] } };
  await host.api("PUT", "/containers/box/outbound-handler", narrow);
  await box.passes("GET a.test/");
  await host.launch("other");
  await host.api("PUT", "/containers/other/lockdown");
  const page = await openConsole(t, host, "containers");
  await says(page.locator("tbody"), "other locked down");
  await shows(page.locator("tbody .badge"), ["locked down"]);

  await page.route("**/overview", (route) => route.fulfill({ status: 500 }));
  await go(page, "containers/box");
  await button(page, "Lock down…").waitFor();
  await shows(badges(page), []);
  await host.api("PUT", "/containers/box/lockdown");
  await shows(badges(page), ["locked down"]);
  await button(page, "Lift the lockdown…").waitFor();
  await box.isRefused("GET a.test/", "locked-down");
});

test("handlers are set and swapped, but not over another's change", async (t) => {
  const host = await startHost(t);
  const guards = [
    { handler: "readOnly", match: { hosts: ["a.test"] } },
    { handler: "readOnly", match: { hosts: ["c.test"] } },
  ];
  const box = await host.launch("box", { allowedHosts: ["*.test"], guards });
  const page = await openConsole(t, host, "containers/box");
  const handler = prompt(page).getByRole("combobox");
  const params = page.getByLabel("Params");
  const answer = async (line) => (await box.send(line)).body;

  await button(page, "Swap guard 1").click();
  await handler.selectOption("noHttp");
  await confirm(page, "Swap");
  await box.isRefused("GET a.test/", "no-http");
  await box.passes("POST b.test/");
  await box.isRefused("POST c.test/", "read-only");
  await says(region(page, "Policy"), "noHttp guard 1 runtime");

  await button(page, "Set a handler…").click();
  await handler.selectOption("respond");
  await page.getByLabel("For hosts").fill("b.test");
  for (const [text, complaint] of [
    ["{", "not JSON"],
    ['{"bdy": 1}', "bdy"],
  ]) {
    await params.fill(text);
    await button(prompt(page), "Set").click();
    await says(prompt(page).getByRole("alert"), complaint);
  }
  await params.fill('{"body": "canned"}');
  await confirm(page, "Set");
  assert.deepEqual(
    [await answer("GET b.test/"), await answer("GET d.test/")],
    ["canned", "origin"],
  );
  await says(region(page, "Policy"), "respond b.test");

  await button(page, "Set a handler…").click();
  await handler.selectOption("readOnly");
  await confirm(page, "Set");
  await box.isRefused("POST d.test/", "read-only");

  await button(page, "Swap catch-all").click();
  await handler.selectOption("respond");
  await host.api("PUT", "/containers/box/outbound-handler", { handler: "noHttp" });
  await button(prompt(page), "Swap").click();
  await says(prompt(page).getByRole("alert"), "changed meanwhile");
  await box.isRefused("GET d.test/", "no-http");
});

test("a handler is uploaded, and its code swapped", async (t) => {
  const host = await startHost(t);
  const page = await openConsole(t, host, "handlers");
  const file = page.getByLabel("WebAssembly file");
  const mine = page.getByRole("row", { name: "mine" });
  const version = async (name) =>
    createHash("sha256")
      .update(await readFile(guest(name)))
      .digest("hex")
      .slice(0, 12);

  await button(page, "Upload…").click();
  await page.getByLabel("Name").fill("mine");
  await file.setInputFiles({ name: "a.wasm", mimeType: "text/plain", buffer: Buffer.from("no") });
  await button(prompt(page), "Upload").click();
  await says(prompt(page).getByRole("alert"), /wasm|WebAssembly/i);
  await file.setInputFiles(guest("audit"));
  await confirm(page, "Upload");
  await says(mine, await version("audit"));
  const box = await host.launch("box", { outbound: { handler: "mine" } });
  const asksForDenial = { headers: { "x-do": "deny", "x-arg": "asked for" } };
  await box.passes("GET a.test/", asksForDenial);

  await button(page, "Swap code of mine").click();
  await file.setInputFiles(guest("probe"));
  await confirm(page, "Swap");
  await says(mine, await version("probe"));
  await box.isRefused("GET a.test/", "probed", asksForDenial);
});
