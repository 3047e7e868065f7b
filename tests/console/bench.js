// Measures the console on the container "long" of a running server. `scripts/bench history` runs it.
//
//   node bench.js STATE-DIR URL ROUNDS SECONDS H2LOAD-COMMAND...

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { callApi } from "../harness/harness.mjs";
import { go, launchBrowser, newPage } from "./browser.js";

const [stateDir, serverUrl, rounds, seconds, ...h2load] = process.argv.slice(2);
const RATE = 1000;
const CLIENTS = 10;

const link = async () => (await callApi(stateDir, "POST", "/console/links", {})).url;

async function load(count) {
  const flags = ["--h1", `--requests=${count}`, `--clients=${CLIENTS}`, `--rps=${RATE / CLIENTS}`];
  const { stdout } = await promisify(execFile)(h2load[0], [...h2load.slice(1), ...flags]);
  assert.equal(Number(/^status codes: (\d+) 2xx/m.exec(stdout)[1]), count, stdout);
}

function report(name, values) {
  const sorted = values.toSorted((a, b) => a - b);
  const [median, most] = [sorted[Math.ceil(sorted.length / 2) - 1], sorted.at(-1)];
  console.log(`| ${name} | ${median.toFixed(0)} | ${most.toFixed(0)} |`);
}

/** Runs in the page. `shown(...selectors)` resolves when a frame with all of them is drawn. */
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

/** The time from the start of the navigation, with an empty cache. */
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

async function measureOpening(browser) {
  const { token } = await callApi(stateDir, "POST", "/tokens", { name: "bench", scope: "admin" });
  const at = (route) => () => `${serverUrl}/console/#/${route}`;
  for (const [name, url, pageToken, selectors] of [
    ["Open the activity page", link, null, [".rows li"]],
    ["Open the container's page", at("containers/long"), token, [".bars", ".rows li"]],
    ["Open a filter with no match", at("activity?state=denied"), token, [".empty strong"]],
  ]) {
    const times = [];
    for (let round = 0; round < rounds; round++) {
      times.push(await timeToOpen(browser, await url(), pageToken, selectors));
    }
    report(name, times);
  }
}

/** Runs in the page. */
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

/** Measures from the pointer event to the first frame that shows the request's detail. */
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

async function measureUnderLoad(browser) {
  const page = await freshPage(browser);
  await page.goto(await link());
  await go(page, "activity");
  await page.locator(".rows li").first().waitFor();
  const newest = page.locator(".rows time").first();

  const measure = async () => {
    await sleep(1000);
    const gaps = await page.evaluate(frameGaps, seconds * 1000);
    const [clicks, lags] = [[], []];
    // The pause lets the list start moving again before the next click.
    for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(2000)) {
      lags.push(await newest.evaluate((time) => Date.now() - Date.parse(time.dateTime)));
      clicks.push(await timeClick(page));
    }
    return { gaps, clicks, lags };
  };
  const [, { gaps, clicks, lags }] = await Promise.all([
    load(RATE * Math.ceil(2 * seconds + 4)),
    measure(),
  ]);
  report("Live: between frames", gaps);
  report("Live: click to detail", clicks);
  report("Live: age of the newest row", lags);
}

const browser = await launchBrowser();
try {
  console.log("## The console\n\n| Step | Median, ms | Maximum, ms |\n|---|---|---|");
  await measureOpening(browser);
  await measureUnderLoad(browser);
  console.log();
} finally {
  await browser.close();
}
