// Strings that a workload controls are always rendered as text.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { go } from "./browser.js";
import { guest } from "./server.js";
import { button, drawer, needsApproval, openConsole, region, row } from "./harness.js";
import { containsText, startServer } from "./harness.js";

const MARKUP = '<img src=x onerror=alert(1)><a href="javascript:alert(1)">x</a>';
const HOSTILE = `${MARKUP}\u202etxt.exe\u200b\u009b2J\u{e0041}`;
const ESCAPED = `${MARKUP}<U+202E>txt.exe<U+200B><U+009B>2J<U+E0041>`;
const INVISIBLE = /(?![\n\t])[\p{Cc}\p{Cf}]/u;

/** Node writes each character of a header as one byte. */
const asBytes = (text) => Buffer.from(text).toString("latin1");

async function assertInert(page) {
  const found = await page.evaluate(() => ({
    elements: document.querySelectorAll("body :is(img, script, iframe, b):not(.brand *)").length,
    links: [...document.links].filter((link) => !link.getAttribute("href").startsWith("#/")).length,
    text: [...document.querySelectorAll("*")]
      .flatMap((element) => [...element.attributes].map(({ value }) => value))
      .concat(document.documentElement.textContent)
      .join(),
  }));
  assert.deepEqual([found.elements, found.links], [0, 0]);
  assert.doesNotMatch(found.text, INVISIBLE);
}

test("hostile text is shown as text, on every page and in the export", async (t) => {
  const server = await startServer(t);
  await server.api("PUT", "/handlers/probe", await readFile(guest("probe")));
  const policy = { ...needsApproval, outbound: { handler: "probe" } };
  const box = await server.launch("box", policy, { note: `${MARKUP}\u202e` });
  const probe = (task) => ({ headers: { "x-do": task, "x-arg": asBytes(HOSTILE), "x-'&`": "1" } });
  await box.passes("GET a.test/logs/%3Cb%3E'&amp;", probe("log"));
  await box.isDenied("GET a.test/denies?%3Cb%3E=1", "probed", probe("deny"));
  await box.isDenied(`GET a.test/raw/${asBytes("\u202egpj")}`, "probed", probe("deny"));
  await box.isDenied("GET xn--80ak6aa92e.test/", "host-not-allowed");
  await box.isDenied("POST a.test/post", "approval-required", { body: `\x1b[2J\r${HOSTILE}` });
  const event = { name: "note", resource: `/${HOSTILE}`, attributes: { [HOSTILE]: HOSTILE } };
  await server.api("POST", "/containers/box/events", event);

  const page = await openConsole(t, server, "activity");
  const opens = async (text, ...checks) => {
    await row(page, text).click();
    for (const [name, part] of checks) await containsText(region(drawer(page), name), part);
    await assertInert(page);
    await button(page, "Close").click();
  };
  await opens("/logs/", ["Log", MARKUP], ["Entry", "x-'&`"]);
  await opens("/denies", ["Decision", MARKUP]);
  await opens("/raw/", ["Decision", MARKUP]);
  await opens("note", ["Entry", "<U+202E>txt.exe<U+200B><U+009B>2J<U+E0041>"]);
  await opens("container.create", ["Entry", "<U+202E>"]);
  // A lookalike host name stays in Punycode.
  await opens("xn--80ak6aa92e.test", ["Decision", "xn--80ak6aa92e.test"]);

  const download = page.waitForEvent("download");
  await button(page, "Export").click();
  const exported = await readFile(await (await download).path(), "utf8");
  assert.doesNotMatch(exported, INVISIBLE);
  const operations = (entries) =>
    entries.filter(({ kind }) => kind !== "policy" && kind !== "admin");
  const entries = exported.trimEnd().split("\n");
  const { items } = await server.api("GET", "/containers/box/history");
  assert.equal(operations(items).length, 6);
  assert.deepEqual(operations(entries.map((line) => JSON.parse(line))), operations(items));

  for (const [route, part] of [
    ["approvals", `<U+001B>[2J<U+000D>${ESCAPED}`],
    ["containers", `note=${MARKUP}<U+202E>`],
    ["containers/box", /note=<img.* Denials by host .*xn--80ak6aa92e/],
  ]) {
    await go(page, route);
    await containsText(page.locator("main"), part);
    await assertInert(page);
  }
});
