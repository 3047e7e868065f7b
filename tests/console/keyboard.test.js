// Using the console with the keyboard only.

import assert from "node:assert/strict";
import { test } from "node:test";

import { drawer, eventually, needsApproval, openConsole, prompt, region, row } from "./harness.js";
import { containsText, opens, startServer } from "./harness.js";

const focused = (page) =>
  page.evaluate(() => {
    const element = document.activeElement;
    return element === document.body ? "" : (element.ariaLabel ?? element.textContent);
  });

const hasFocus = (page, pattern) =>
  eventually(async () => assert.match(await focused(page), pattern));

async function tabTo(page, pattern, key = "Tab") {
  for (let presses = 0; presses < 30 && !pattern.test(await focused(page)); presses++) {
    await page.keyboard.press(key);
  }
  assert.match(await focused(page), pattern);
}

async function activate(page, pattern, key) {
  await tabTo(page, pattern, key);
  await page.keyboard.press("Enter");
}

const closed = (dialog) => dialog.waitFor({ state: "detached" });

test("a denial is found and allowed while new entries arrive", async (t) => {
  const server = await startServer(t);
  const box = await server.launch("box");
  await box.isDenied("GET b.test/wanted", "host-not-allowed");
  await box.passes("GET a.test/last");
  const page = await openConsole(t, server, "activity");
  await row(page, "/last").waitFor();

  await tabTo(page, /console\.link/);
  await tabTo(page, /a.test\/last/, "ArrowDown");
  await page.keyboard.press("ArrowDown");
  await hasFocus(page, /b.test\/wanted/);
  // Send more requests than the list can hold.
  for (let count = 0; count < 210; count++) await box.passes("GET a.test/more");
  await containsText(page.locator(".status"), "210 new");
  await hasFocus(page, /b.test\/wanted/);

  await page.keyboard.press("Enter");
  await containsText(drawer(page), "Allow this host");
  await activate(page, /^Allow this host/);
  await opens(page, "b.test");
  await page.keyboard.press("Enter");
  await closed(prompt(page));
  await box.passes("GET b.test/again");
  await hasFocus(page, /^Allow this host/);
  await page.keyboard.press("Escape");
  await closed(drawer(page));
  await hasFocus(page, /b.test\/wanted/);

  await page.keyboard.press("Shift+Tab");
  await hasFocus(page, /^Export$/);
  await containsText(row(page, "b.test/again"), "200");
});

test("an approval is granted and a container locked down", async (t) => {
  const server = await startServer(t);
  const box = await server.launch("box", needsApproval);
  await box.isDenied("POST a.test/one", "approval-required");
  await box.isDenied("GET b.test/", "host-not-allowed");
  const page = await openConsole(t, server, "activity");

  await activate(page, /^Approvals/, "Shift+Tab");
  await containsText(page.locator("article"), "/one");
  await tabTo(page, /^Grant$/);
  await box.isDenied("POST a.test/two", "approval-required");
  await containsText(page.locator("article"), "/two");
  await page.keyboard.press("Enter");
  await hasFocus(page, /Decided by/);
  await box.passes("POST a.test/one");
  await box.isDenied("POST a.test/two", "approval-required");

  await activate(page, /^box$/, "Shift+Tab");
  await containsText(region(page, "Denials by host"), "b.test 1");
  await tabTo(page, /^Allow b.test$/);
  await box.isDenied("GET b.test/", "host-not-allowed");
  await containsText(region(page, "Denials by host"), "b.test 2");
  await hasFocus(page, /^Allow b.test$/);

  await activate(page, /^Lock down…$/, "Shift+Tab");
  await activate(page, /^Lock down$/);
  await closed(prompt(page));
  await box.isDenied("GET a.test/", "locked-down");
  await hasFocus(page, /^Lift the lockdown/);
});
