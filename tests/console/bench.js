// The measurements of scripts/bench-console.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { go, launchBrowser, newPage } from "./browser.js";
import { binary, Host } from "./host.js";

const [operations, seconds, rounds] = process.argv.slice(2).map(Number);
const RATE = 1000;
const CLIENTS = 10;

/** Has h2load send from inside the container, and returns its requests a second. */
async function load(host, count, ...flags) {
  const run = ["run", "--quiet", "--state-dir", host.stateDir, "--id", "busy", "--"];
  const h2load = ["h2load", "--h1", `--requests=${count}`, ...flags, "http://a.test/v1/items"];
  const options = { ...host.options, timeout: 3_600_000 };
  const { stdout } = await promisify(execFile)(binary, [...run, ...h2load], options);
  assert.equal(Number(/^status codes: (\d+) 2xx/m.exec(stdout)[1]), count, stdout);
  return Number(/^finished in \S+ ([\d.]+) req/m.exec(stdout)[1]);
}

function report(name, values) {
  const sorted = values.toSorted((a, b) => a - b);
  const ranks = [0.5, 0.99, 1].map((share) => sorted[Math.ceil(share * sorted.length) - 1]);
  const columns = [sorted.length, ...ranks].map((value) => value.toFixed(0).padStart(8));
  console.log(`  ${name.padEnd(46)}${columns.join("")}`);
}

function heading(title) {
  const columns = ["samples", "p50", "p99", "max"].map((name) => name.padStart(8));
  console.log(`${title}\n  ${"in ms".padEnd(46)}${columns.join("")}`);
}

/** In the page: `shown(...selectors)` is the time at which a frame with all of them was drawn. */
function defineShown() {
  window.shown = (...selectors) =>
    new Promise((resolve) => {
      const check = () => {
        if (!selectors.every((wanted) => document.querySelector(wanted))) {
          requestAnimationFrame(check);
        } else setTimeout(() => resolve(performance.now()));
      };
      requestAnimationFrame(check);
    });
}

async function freshPage(browser) {
  const page = await newPage(browser);
  await page.addInitScript(defineShown);
  return page;
}

/** From the start of the navigation, with an empty cache. */
async function timeToOpen(browser, url, token, selectors) {
  const page = await freshPage(browser);
  await page.addInitScript(
    ({ token, selectors }) => {
      if (token) sessionStorage.setItem("outbound-token", token);
      window.opened = window.shown(...selectors);
    },
    { token, selectors },
  );
  await page.goto(url);
  await page.locator(selectors[0]).first().waitFor();
  await page.locator(selectors.at(-1)).first().waitFor();
  const time = await page.evaluate(() => window.opened);
  await page.context().close();
  return time;
}

async function measureOpening(browser, host) {
  const token = await host.token("admin");
  const at = (route) => () => `${host.url}/console/#/${route}`;
  heading(`Until it is shown, on ${operations} operations`);
  for (const [name, url, given, selectors] of [
    ["the stream, by a link", () => host.link(), null, [".rows li"]],
    ["the container, with charts and history", at("containers/busy"), token, [".bars", ".rows li"]],
    [
      "the stream, with a filter that nothing meets",
      at("activity?state=denied"),
      token,
      [".empty strong"],
    ],
  ]) {
    const times = [];
    for (let round = 0; round < rounds; round++) {
      times.push(await timeToOpen(browser, await url(), given, selectors));
    }
    report(name, times);
  }
}

/** In the page. */
function frameGaps(duration) {
  const times = [];
  return new Promise((resolve) => {
    const frame = () => {
      times.push(performance.now());
      if (times.at(-1) - times[0] < duration) requestAnimationFrame(frame);
      else resolve(times.slice(1).map((time, index) => time - times[index]));
    };
    requestAnimationFrame(frame);
  });
}

/** From the browser's receipt of the press until the frame with the request's detail. */
async function timeClick(page) {
  await page.evaluate(() => {
    window.clicked = new Promise((resolve) => {
      const time = async ({ timeStamp }) => resolve((await window.shown("dialog")) - timeStamp);
      addEventListener("pointerdown", time, { once: true });
    });
  });
  const list = await page.locator(".rows").boundingBox();
  await page.mouse.click(list.x + 400, list.y + 50);
  await page.locator("dialog").waitFor();
  const time = await page.evaluate(() => window.clicked);
  await page.getByRole("button", { name: "Close" }).click();
  await page.mouse.move(0, 0);
  return time;
}

async function measureUnderLoad(browser, host) {
  const page = await freshPage(browser);
  await page.goto(await host.link());
  await go(page, "activity");
  await page.locator(".rows li").first().waitFor();
  const newest = page.locator(".rows time").first();

  const pace = [`--clients=${CLIENTS}`, `--rps=${RATE / CLIENTS}`];
  const measure = async () => {
    await sleep(1000);
    const gaps = await page.evaluate(frameGaps, seconds * 1000);
    const [clicks, lags] = [[], []];
    // Each click finds the list moving again.
    for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(2000)) {
      lags.push(await newest.evaluate((time) => Date.now() - Date.parse(time.dateTime)));
      clicks.push(await timeClick(page));
    }
    return { gaps, clicks, lags };
  };
  const [rate, { gaps, clicks, lags }] = await Promise.all([
    load(host, RATE * (2 * seconds + 4), ...pace),
    measure(),
  ]);
  heading(`The stream at ${rate.toFixed(0)} requests a second`);
  report("between frames", gaps);
  report("from a click on a row to its detail", clicks);
  report("age of the newest row", lags);
}

// An operation has up to two entries, and none is to be pruned.
const host = new Host({
  settings: `[history]\nkeepEntries = ${2 * (operations + RATE * (2 * seconds + 4)) + 100}`,
  parent: process.env.TMPDIR ?? "/var/tmp",
});
let browser;
try {
  await host.prepare();
  await host.serve();
  await host.launch("busy", {
    allowedHosts: ["a.test"],
    guards: [
      { handler: "taint", params: { sources: { hosts: ["secret.test"] } } },
      { handler: "rateLimit", params: { limit: 1e9, windowSeconds: 3600 } },
    ],
    outbound: { handler: "respond" },
  });
  const rate = await load(host, operations, "--clients=64");
  console.log(`Filled the history at ${rate.toFixed(0)} operations a second`);
  browser = await launchBrowser();
  await measureOpening(browser, host);
  await measureUnderLoad(browser, host);
} finally {
  await browser?.close();
  await host.stop();
}
