// Launches headless Chromium from CHROMIUM, or else from the PATH. If CONSOLE_DIR is set, pages get
// the console's files from that folder, with the server's response headers.

import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

export function launchBrowser() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? onPath.find(existsSync),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-proxy-server",
      // No name resolves, so neither Chromium nor a page can reach beyond loopback.
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
}

const TYPES = { js: "text/javascript", css: "text/css", svg: "image/svg+xml", html: "text/html" };

/** Opens a page in a new browser context. */
export async function newPage(browser, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, ...options });
  context.setDefaultTimeout(20_000);
  const folder = process.env.CONSOLE_DIR;
  if (folder) {
    await context.route(/^http:\/\/[^/]+\/console\//, async (route) => {
      const url = new URL(route.request().url());
      const name = url.pathname.slice("/console/".length) || "index.html";
      const response = await fetch(`${url.origin}/console/`).catch(() => null);
      if (!response) return route.abort();
      await response.arrayBuffer();
      const type = `${TYPES[name.split(".").pop()]}; charset=utf-8`;
      const headers = { ...Object.fromEntries(response.headers), "content-type": type };
      delete headers["content-length"];
      await route.fulfill({ headers, body: await readFile(join(folder, name)) });
    });
  }
  return context.newPage();
}

/** Navigates an open console to a route such as "containers/box". */
export async function go(page, route) {
  await page.locator("#caller button").waitFor();
  await page.evaluate((route) => {
    if (location.hash === `#/${route}`) return;
    location.hash = `#/${route}`;
    return new Promise((resolve) =>
      addEventListener("hashchange", () => resolve(), { once: true }),
    );
  }, route);
}
