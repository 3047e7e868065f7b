// What the tests share: a browser for each file, and a host for each test.

import assert from "node:assert/strict";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { go, launchBrowser, newPage } from "./browser.js";
import { Host } from "./host.js";

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser.close());

/** It lives as long as the test `t`. */
export async function startHost(t, { serve = true } = {}) {
  const host = new Host();
  t.after(() => host.stop());
  await host.prepare();
  if (serve) await host.serve();
  return host;
}

/** The test fails if this page throws, or breaks its content security policy. */
export async function visit(t, url, options) {
  const page = await newPage(browser, options);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (/Content Security Policy|Trusted/.test(message.text())) faults.push(message.text());
  });
  page.faults = faults;
  t.after(async () => {
    await page.context().close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Signs in by a link, and goes to `route`. */
export async function openConsole(t, host, route, { scope, ...options } = {}) {
  const page = await visit(t, await host.link(scope), options);
  await go(page, route);
  return page;
}

/** Repeats `check` until it passes. */
export async function eventually(check) {
  const deadline = Date.now() + 20_000;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

const textsOf = async (locator) =>
  (await locator.allTextContents()).map((text) => text.replace(/\s+/g, " ").trim());

/** Waits until the elements of `locator` have exactly these texts. */
export const shows = (locator, texts) =>
  eventually(async () => assert.deepEqual(await textsOf(locator), texts));

/** Waits until the text of `locator` has `part`, a string or a pattern. */
export const says = (locator, part) =>
  eventually(async () => {
    const text = (await locator.allInnerTexts()).join(" ").replace(/\s+/g, " ");
    assert.ok(part.test?.(text) ?? text.includes(part), `${part} is not in: ${text}`);
  });

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const region = (within, name) => within.getByRole("region", { name, exact: true });
export const subjects = (page) => page.locator(".rows .subject");
export const row = (page, text) => page.locator(".rows button", { hasText: text });
export const prompt = (page) => page.locator("dialog.prompt");
export const drawer = (page) => page.locator("dialog.drawer");

/** Submits the open prompt, and waits until the host has made the change. */
export async function confirm(page, verb) {
  await button(prompt(page), verb).click();
  await prompt(page).waitFor({ state: "detached" });
}

export const needsApproval = {
  allowedHosts: ["a.test"],
  guards: [{ handler: "requireApproval", params: { reason: "it changes production" } }],
};
