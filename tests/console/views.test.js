// How the pages display real traffic.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { go } from "./browser.js";
import { guest } from "./server.js";
import { button, drawer, eventually, needsApproval, openConsole, region, row } from "./harness.js";
import { containsText, hasTexts, startServer, subjects, targets } from "./harness.js";

test("the stream is live, filters, pauses, and updates pending rows", async (t) => {
  const server = await startServer(t);
  const [one, two] = [await server.launch("one"), await server.launch("two")];
  await one.passes("GET a.test/old");
  const page = await openConsole(t, server, "activity");
  await hasTexts(targets(page), ["a.test/old"]);
  await two.passes("POST a.test/new");
  await two.isDenied("GET b.test/no", "host-not-allowed");
  await hasTexts(targets(page), ["b.test/no", "a.test/new", "a.test/old"]);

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
    await hasTexts(targets(page), wanted);
    await type(label, "");
  }
  await type("Host", "http://a.test/");
  await containsText(page.locator(".error"), "host");
  await type("Host", "");
  await page.getByLabel("Kind").selectOption("Tunnels");
  await containsText(page.locator("main"), "Nothing matches");
  await page.getByLabel("Kind").selectOption("Any");
  await page.getByLabel("State").selectOption("Denied");
  await page.reload();
  await hasTexts(targets(page), ["b.test/no"]);

  await button(page, "Pause").click();
  await one.passes("GET a.test/unseen");
  await one.isDenied("GET c.test/", "host-not-allowed");
  await containsText(page.locator(".status"), "1 new");
  await hasTexts(targets(page), ["b.test/no"]);
  await button(page, "Resume").click();
  await hasTexts(targets(page), ["c.test/", "b.test/no"]);

  const waiting = await openConsole(t, server, "activity?state=pending");
  await containsText(waiting.locator("main"), "Nothing matches");
  await page.getByLabel("State").selectOption("Any");
  const slow = one.send("GET a.test/held");
  await hasTexts(row(page, "/held").locator(".outcome"), ["pending"]);
  await hasTexts(targets(waiting), ["a.test/held"]);
  await row(page, "/held").click();
  await containsText(drawer(page), "waiting for a response");
  server.held.pop()();
  await slow;
  await containsText(drawer(page), "and succeeded");
  await hasTexts(row(page, "/held").locator(".outcome"), ["200"]);
  await hasTexts(targets(waiting), []);
});

test("an admin entry shows its author, and has a link only if it is about a container", async (t) => {
  const server = await startServer(t);
  const page = await openConsole(t, server, "activity");
  await containsText(subjects(page).last(), /^server.start by uid:\d+$/);
  await containsText(page.locator("main"), "No requests yet");
  const box = await server.launch("box");
  const secret = { value: "a-secret-value", hosts: ["b.test"] };
  await server.api("PUT", "/secrets/SHARED", secret);
  await server.api("PUT", "/containers/box/secrets/OWN", secret);
  await box.passes("GET a.test/");
  await hasTexts(targets(page), ["a.test/"]);
  assert.doesNotMatch(await page.locator("main").textContent(), /No requests yet/);

  await page.getByLabel("Kind").selectOption("Administration");
  await containsText(
    subjects(page),
    /^secret.set OWN by local secret.set SHARED by local container.create by local console.link/,
  );
  await row(page, "SHARED").click();
  await containsText(drawer(page), /^Administration .* Source local Attributes .*b\.test/);
  assert.doesNotMatch(await drawer(page).textContent(), /Container|Policy version|a-secret-value/);
  await hasTexts(drawer(page).getByRole("link"), []);
  await button(page, "Close").click();
  await row(page, "OWN").click();
  await hasTexts(drawer(page).getByRole("link"), ["box"]);
});

test("the number of rows is limited, and a container's older entries can be loaded", async (t) => {
  const server = await startServer(t);
  const box = await server.launch("box");
  const page = await openConsole(t, server, "containers/box?kind=request");
  await containsText(page.locator(".status"), "Live");
  for (let index = 0; index < 230; index++) await box.passes(`GET a.test/${index}`);
  const from = (newest, length) => Array.from({ length }, (_, back) => `a.test/${newest - back}`);
  await hasTexts(targets(page), from(229, 200));
  await button(page, "Older").click();
  await hasTexts(targets(page), from(29, 30));
  await button(page, "Older").click();
  await containsText(page.locator("#toast"), "No older entries");
  await button(page, "Resume").click();
  await hasTexts(targets(page), from(229, 200));
});

test("slow requests are on some page, and never stay pending", async (t) => {
  const server = await startServer(t);
  const box = await server.launch("box");
  const [history, activity] = [
    await openConsole(t, server, "containers/box"),
    await openConsole(t, server, "activity"),
  ];
  const slow = [box.send("GET a.test/held")];
  await row(history, "/held").click();
  await box.sendMany(260, (number) => `GET a.test/${number}`);
  server.held.pop()();
  await containsText(drawer(history), "and succeeded");
  await button(history, "Close").click();
  await history.mouse.move(0, 0);

  for (const page of [history, activity]) {
    await containsText(page.locator(".status"), "200 shown");
    await hasTexts(targets(page).first(), ["a.test/held"]);
    const newest = await targets(page).allTextContents();
    await button(page, "Older").click();
    await eventually(async () => assert.equal(await targets(page).count(), 61));
    assert.equal(new Set([...newest, ...(await targets(page).allTextContents())]).size, 261);
    await hasTexts(row(page, "pending"), []);
  }

  // Each of these has a pending line and an outcome in the audit log.
  slow.push(...Array.from({ length: 210 }, () => box.send("GET a.test/held")));
  await eventually(() => assert.equal(server.held.length, 210));
  await server.api("GET", "/activity");
  for (const answer of server.held.splice(0)) answer();
  await Promise.all(slow);
  await activity.reload();
  await containsText(activity.locator(".status"), "200 shown");
  await button(activity, "Older").click();
  await hasTexts(row(activity, "/held").locator(".outcome"), Array(11).fill("200"));
});

test("every denial is counted, whatever its host, and a list says what it leaves out", async (t) => {
  const server = await startServer(t);
  const guard = { handler: "readOnly", match: { actions: ["*"] } };
  const box = await server.launch("box", { allowedHosts: ["*.ok.test"], guards: [guard] });
  await server.api("POST", "/containers/box/actions", { name: "shell:exec" });
  const page = await openConsole(t, server, "containers/box");
  await containsText(region(page, "Traffic"), "0 allowed 0 failed 1 denied");
  await box.sendMany(44, (number) => `GET h${number % 22}.ok.test/`);
  await box.isDenied("GET b.test/", "host-not-allowed");
  await page.reload();
  await containsText(region(page, "Traffic"), "44 allowed 0 failed 2 denied");
  await containsText(region(page, "By host"), "and 3 more");
  await containsText(region(page, "Denials by host"), "b.test 1 Allow shell:exec 1");

  await page.clock.setFixedTime(Date.now() + 86_400_000);
  await page.reload();
  await containsText(page.locator(".rows time").first(), /^\d{4}-\d\d-\d\d \d\d:/);
});

test("a request shows its rules, the reason, the log and timings", async (t) => {
  const server = await startServer(t);
  const { version } = await server.api("PUT", "/handlers/audit", await readFile(guest("audit")));
  const policy = { guards: [{ handler: "audit" }], outbound: { handler: "readOnly" } };
  const box = await server.launch("box", policy);
  await box.isDenied("DELETE a.test/items?force=hush", "read-only");
  await box.passes("GET a.test/list");
  const page = await openConsole(t, server, "activity");

  await row(page, "a.test/items").click();
  await containsText(region(page, "Decision"), /read-only Denied\. .*DELETE/);
  const handlers = region(page, "Rules and handlers").getByRole("listitem");
  await containsText(
    handlers.nth(0),
    new RegExp(`^audit policy.guards\\[0] ${version.slice(0, 12)} .+s$`),
  );
  await containsText(handlers.nth(1), "readOnly policy.outbound");
  await containsText(region(page, "Log"), /readOnly warn refused DELETE a.test\/items/i);
  await containsText(region(page, "Entry"), "Query keys force");
  await containsText(region(page, "Under the current policy"), "a handler decides");
  assert.doesNotMatch(await drawer(page).textContent(), /hush/);

  await button(page, "Close").click();
  await row(page, "a.test/list").click();
  await containsText(region(page, "Log"), "GET a.test/list 200");
  await containsText(region(page, "Timings"), /Decided after .+s .*Responded after .+s/);
});

test("a container shows what tainted it, its swaps, budgets and traffic", async (t) => {
  const server = await startServer(t);
  const box = await server.launch("box", {
    allowedHosts: ["a.test", "crm.test"],
    guards: [
      { handler: "taint", params: { sources: { hosts: ["crm.test"] } } },
      { handler: "rateLimit", params: { limit: 10, windowSeconds: 600, methods: ["POST"] } },
    ],
  });
  const page = await openConsole(t, server, "containers/box");
  await containsText(region(page, "Traffic"), "No traffic yet");
  await containsText(region(page, "Budgets"), /10 of 10 left requests per 10 minutes .*POST only/);

  for (let count = 0; count < 3; count++) await box.passes("POST a.test/notes");
  await box.send("GET a.test/broken");
  await box.passes("GET crm.test/customers");
  await box.isDenied("GET a.test/leak", "tainted");
  await box.isDenied("GET b.test/", "host-not-allowed");
  await server.api("PUT", "/containers/box/outbound-handler", { handler: "readOnly" });

  await containsText(
    region(page, "Timeline"),
    /readOnly.* Tainted by GET crm.test\/customers .* Created/,
  );
  await containsText(region(page, "Budgets"), "7 of 10 left");
  await containsText(page.locator(".page-head"), "tainted");
  const chart = page.getByRole("img", { name: "Traffic over time: 4 allowed, 1 failed, 2 denied" });
  assert.ok((await chart.locator("rect.denied").first().boundingBox()).height > 0);
  await containsText(region(page, "By host").getByRole("listitem").first(), "a.test 5");
  await containsText(region(page, "Denials by host"), "b.test 1");
  await page.getByRole("button", { name: /^Tainted by/ }).click();
  await containsText(drawer(page), "GET crm.test/customers");

  await go(page, "containers/other");
  await containsText(page.locator("main"), "No such container");
});

test("containers are paged, filtered by label, and opened by ID", async (t) => {
  const server = await startServer(t);
  const page = await openConsole(t, server, "containers");
  await containsText(page.locator("main"), "No containers");
  const ids = Array.from({ length: 55 }, (_, index) => `box-${100 + index}`);
  for (const id of ids)
    await server.launch(id, {}, { team: id === "box-153" ? "red" : "blue", tier: "a b" });

  const links = page.locator("tbody a");
  await hasTexts(links, ids.slice(0, 50));
  await button(page, "Next").click();
  await hasTexts(links, ids.slice(50));
  await links.first().click();
  await containsText(page.locator("h1"), ids[50]);
  await page.goBack();
  await hasTexts(links, ids.slice(50));
  await button(page, "Previous").click();
  await hasTexts(links, ids.slice(0, 50));
  await page.getByLabel("Label", { exact: true }).fill("tier=a b, team=red");
  await page.keyboard.press("Enter");
  await hasTexts(links, ["box-153"]);
  await page.getByLabel("Go to").fill("box-101");
  await page.keyboard.press("Enter");
  await containsText(page.locator(".page-head"), "box-101 team=blue");
});

test("no page is wider than a phone, and the dark theme is dark", async (t) => {
  const server = await startServer(t);
  const [id, long] = ["b".repeat(128), "x".repeat(600)];
  const box = await server.launch(id, needsApproval, { note: long.slice(0, 200) });
  await box.isDenied(`POST a.test/${long}`, "approval-required", { body: long });
  await box.isDenied(`GET ${"sub.".repeat(50)}test/`, "host-not-allowed");
  const options = { viewport: { width: 360, height: 740 }, colorScheme: "dark" };
  const page = await openConsole(t, server, "activity", options);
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
