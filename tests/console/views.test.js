// What the pages show of real traffic.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { go } from "./browser.js";
import { guest } from "./host.js";
import { button, drawer, eventually, needsApproval, openConsole, region, row } from "./rig.js";
import { says, shows, startHost, subjects } from "./rig.js";

/** Of the rows that are no change of policy and no administration. */
const targets = (page) => page.locator(".rows .target");

test("the stream is live, filters, pauses, and settles what was pending", async (t) => {
  const host = await startHost(t);
  const [one, two] = [await host.launch("one"), await host.launch("two")];
  await one.passes("GET a.test/old");
  const page = await openConsole(t, host, "activity");
  await shows(targets(page), ["a.test/old"]);
  await two.passes("POST a.test/new");
  await two.isRefused("GET b.test/no", "host-not-allowed");
  await shows(targets(page), ["b.test/no", "a.test/new", "a.test/old"]);

  const type = async (label, value) => {
    await page.getByLabel(label, { exact: true }).fill(value);
    await page.keyboard.press("Enter");
  };
  for (const [label, value, wanted] of [
    ["Container", "one", ["a.test/old"]],
    ["Method", "post", ["a.test/new"]],
    ["Host", "b.*", ["b.test/no"]],
  ]) {
    await type(label, value);
    await shows(targets(page), wanted);
    await type(label, "");
  }
  await type("Host", "http://a.test/");
  await says(page.locator(".problem"), "host");
  await type("Host", "");
  await page.getByLabel("Kind").selectOption("Tunnels");
  await says(page.locator("main"), "Nothing matches");
  await page.getByLabel("Kind").selectOption("Any");
  await page.getByLabel("State").selectOption("Denied");
  await page.reload();
  await shows(targets(page), ["b.test/no"]);

  await button(page, "Pause").click();
  await one.passes("GET a.test/unseen");
  await one.isRefused("GET c.test/", "host-not-allowed");
  await says(page.locator(".status"), "1 new");
  await shows(targets(page), ["b.test/no"]);
  await button(page, "Resume").click();
  await shows(targets(page), ["c.test/", "b.test/no"]);

  const waiting = await openConsole(t, host, "activity?state=pending");
  await says(waiting.locator("main"), "Nothing matches");
  await page.getByLabel("State").selectOption("Any");
  const slow = one.send("GET a.test/held");
  await shows(row(page, "/held").locator(".outcome"), ["pending"]);
  await shows(targets(waiting), ["a.test/held"]);
  await row(page, "/held").click();
  await says(drawer(page), "no response has begun");
  host.held.pop()();
  await slow;
  await says(drawer(page), "and succeeded");
  await shows(row(page, "/held").locator(".outcome"), ["200"]);
  await shows(targets(waiting), []);
});

test("administration is shown with who did it, and links only to a container", async (t) => {
  const host = await startHost(t);
  const page = await openConsole(t, host, "activity");
  await says(subjects(page).last(), /^server.start by uid:\d+$/);
  await says(page.locator("main"), "No requests yet");
  const box = await host.launch("box");
  const secret = { value: "a-secret-value", hosts: ["b.test"] };
  await host.api("PUT", "/secrets/SHARED", secret);
  await host.api("PUT", "/containers/box/secrets/OWN", secret);
  await box.passes("GET a.test/");
  await shows(targets(page), ["a.test/"]);
  assert.doesNotMatch(await page.locator("main").textContent(), /No requests yet/);

  await page.getByLabel("Kind").selectOption("Administration");
  await says(
    subjects(page),
    /^secret.set OWN by local secret.set SHARED by local container.create by local console.link/,
  );
  await row(page, "SHARED").click();
  await says(drawer(page), /^Administration .* Source local Attributes .*b\.test/);
  assert.doesNotMatch(await drawer(page).textContent(), /Container|Policy version|a-secret-value/);
  await shows(drawer(page).getByRole("link"), []);
  await button(page, "Close").click();
  await row(page, "OWN").click();
  await shows(drawer(page).getByRole("link"), ["box"]);
});

test("the rows are bounded, and a container's older ones can be had", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box");
  const page = await openConsole(t, host, "containers/box?kind=request");
  await says(page.locator(".status"), "Live");
  for (let index = 0; index < 230; index++) await box.passes(`GET a.test/${index}`);
  const from = (newest, length) => Array.from({ length }, (_, back) => `a.test/${newest - back}`);
  await shows(targets(page), from(229, 200));
  await button(page, "Older").click();
  await shows(targets(page), from(29, 30));
  await button(page, "Older").click();
  await says(page.locator("#toast"), "Nothing older");
  await button(page, "Resume").click();
  await shows(targets(page), from(229, 200));
});

test("a request shows its rules, the reason, the log and timings", async (t) => {
  const host = await startHost(t);
  const { version } = await host.api("PUT", "/handlers/audit", await readFile(guest("audit")));
  const policy = { guards: [{ handler: "audit" }], outbound: { handler: "readOnly" } };
  const box = await host.launch("box", policy);
  await box.isRefused("DELETE a.test/items?force=hush", "read-only");
  await box.passes("GET a.test/list");
  const page = await openConsole(t, host, "activity");

  await row(page, "a.test/items").click();
  await says(region(page, "Decision"), /read-only It was not let through\. .*DELETE/);
  const turns = region(page, "Rules and handlers").getByRole("listitem");
  await says(turns.nth(0), new RegExp(`^audit policy.guards\\[0] ${version.slice(0, 12)} .+s$`));
  await says(turns.nth(1), "readOnly policy.outbound");
  await says(region(page, "Log"), /readOnly warn refused DELETE a.test\/items/i);
  await says(region(page, "Entry"), "Query keys force");
  await says(region(page, "Under today's policy"), "a handler decides");
  assert.doesNotMatch(await drawer(page).textContent(), /hush/);

  await button(page, "Close").click();
  await row(page, "a.test/list").click();
  await says(region(page, "Log"), "GET a.test/list 200");
  await says(region(page, "Timings"), /Decided after .+s .*Answered after .+s/);
});

test("a container shows what tainted it, its swaps, budgets and traffic", async (t) => {
  const host = await startHost(t);
  const box = await host.launch("box", {
    allowedHosts: ["a.test", "crm.test"],
    guards: [
      { handler: "taint", params: { sources: { hosts: ["crm.test"] } } },
      { handler: "rateLimit", params: { limit: 10, windowSeconds: 600, methods: ["POST"] } },
    ],
  });
  const page = await openConsole(t, host, "containers/box");
  await says(region(page, "Traffic"), "No traffic yet");
  await says(region(page, "Budgets"), "10 of 10 left requests in 10 minutes");

  for (let count = 0; count < 3; count++) await box.passes("POST a.test/notes");
  await box.send("GET a.test/broken");
  await box.passes("GET crm.test/customers");
  await box.isRefused("GET a.test/leak", "tainted");
  await box.isRefused("GET b.test/", "host-not-allowed");
  await host.api("PUT", "/containers/box/outbound-handler", { handler: "readOnly" });

  await says(region(page, "Timeline"), /readOnly.* Tainted by GET crm.test\/customers .* Created/);
  await says(region(page, "Budgets"), "7 of 10 left");
  await says(page.locator(".page-head"), "tainted");
  const chart = page.getByRole("img", { name: "Traffic over time: 4 allowed, 1 failed, 2 denied" });
  assert.ok((await chart.locator("rect.denied").first().boundingBox()).height > 0);
  await says(region(page, "By host").getByRole("listitem").first(), "a.test 5");
  await says(region(page, "Denials by host"), "b.test 1");
  await page.getByRole("button", { name: /^Tainted by/ }).click();
  await says(drawer(page), "GET crm.test/customers");

  await go(page, "containers/other");
  await says(page.locator("main"), "No such container");
});

test("containers come a page at a time, by label or by ID", async (t) => {
  const host = await startHost(t);
  const page = await openConsole(t, host, "containers");
  await says(page.locator("main"), "No containers");
  const ids = Array.from({ length: 55 }, (_, index) => `box-${100 + index}`);
  for (const id of ids) await host.launch(id, {}, { team: id === "box-153" ? "red" : "blue" });

  const links = page.locator("tbody a");
  await shows(links, ids.slice(0, 50));
  await button(page, "Next").click();
  await shows(links, ids.slice(50));
  await button(page, "Previous").click();
  await shows(links, ids.slice(0, 50));
  await page.getByLabel("Label", { exact: true }).fill("team=red");
  await page.keyboard.press("Enter");
  await shows(links, ["box-153"]);
  await page.getByLabel("Go to").fill("box-101");
  await page.keyboard.press("Enter");
  await says(page.locator(".page-head"), "box-101 team=blue");
});

test("no page is wider than a phone, and the dark theme is dark", async (t) => {
  const host = await startHost(t);
  const [id, long] = ["b".repeat(128), "x".repeat(600)];
  const box = await host.launch(id, needsApproval, { note: long.slice(0, 200) });
  await box.isRefused(`POST a.test/${long}`, "approval-required", { body: long });
  await box.isRefused(`GET ${"sub.".repeat(50)}test/`, "host-not-allowed");
  const options = { viewport: { width: 360, height: 740 }, colorScheme: "dark" };
  const page = await openConsole(t, host, "activity", options);
  for (const [route, loaded] of [
    ["activity", ".rows li"],
    ["containers", "tbody"],
    [`containers/${id}`, ".hosts"],
    ["approvals", "pre"],
    ["handlers", "tbody"],
  ]) {
    await go(page, route);
    await page.locator(loaded).first().waitFor();
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 360, route);
  }
  const brightness = () =>
    page.evaluate(() => +getComputedStyle(document.documentElement).backgroundColor.match(/\d+/));
  assert.ok((await brightness()) < 40);
  await page.emulateMedia({ colorScheme: "light" });
  await eventually(async () => assert.ok((await brightness()) > 220));
});
