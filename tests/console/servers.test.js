// The console of each kind of server: a run, a restarted or stopped server, TLS, and a fleet.

import assert from "node:assert/strict";
import { test } from "node:test";

import { go } from "./browser.js";
import {
  button,
  confirm,
  drawer,
  eventually,
  needsApproval,
  openConsole,
  openPage,
} from "./harness.js";
import {
  containsText,
  hasTexts,
  opens,
  paste,
  region,
  row,
  startServer,
  targets,
} from "./harness.js";
import { startPostgres } from "./postgres.js";

test("run --console allows an HTTPS host, and keeps every row when the command ends", async (t) => {
  const server = await startServer(t, { serve: false, names: ["b.test"] });
  const link = await server.run(`
    curl -s https://b.test/first; read -r _
    curl -s https://b.test/second; read -r _
    curl -s 'https://b.test/[1-250]' >/dev/null; curl -s gopher://a.test/1not-http
    curl -s https://c.test/last`);

  const page = await openPage(t, link);
  await row(page, "b.test/first").click();
  await containsText(region(page, "Entry"), "Scheme https");
  assert.deepEqual(server.seen, []);
  await button(page, "Allow this host…").click();
  await opens(page, "b.test Now denied by allowedHosts. Then allowed.");
  await confirm(page, "Allow");
  await button(page, "Close").click();
  server.process.stdin.write("\n");
  await containsText(row(page, "b.test/second"), "200");
  assert.deepEqual(server.seen, ["GET b.test/second"]);

  // This page has no list of entries.
  await go(page, "handlers");
  server.process.stdin.end("\n");
  assert.deepEqual(await server.exited, [0, null]);
  await containsText(page.locator("#ended:visible"), "The command has ended");
  await hasTexts(targets(page).first(), ["c.test/last"]);
  await button(page, "Older").click();
  await hasTexts(targets(page).last(), ["b.test/first"]);
  await page.getByLabel("State").selectOption("Denied");
  await hasTexts(targets(page), ["c.test/last", "a.test:70", "b.test/first"]);
  await row(page, "a.test:70").click();
  await containsText(drawer(page), /tcp a.test:70 .*not-http Denied\. .*HTTP/);
  await button(page, "Close").click();
  await row(page, "c.test/last").click();
  await containsText(region(page, "Decision"), /c.test:443 is not among .* Denied by allowedHosts/);
  assert.equal(await page.locator("#unreachable").isVisible(), false);
});

test("a link's session, a paused list and a denial's reason outlast a restart", async (t) => {
  const server = await startServer(t);
  const box = await server.launch("box", {
    enableInternet: true,
    guards: [{ handler: "readOnly" }],
  });
  await box.isDenied("POST a.test/write", "read-only");
  const [page, other] = [
    await openConsole(t, server, "activity?kind=request"),
    await openConsole(t, server, "activity"),
  ];
  const ended = await other.evaluate(() => sessionStorage.getItem("outbound-token"));
  await button(other, "Sign out").click();
  await eventually(async () => assert.equal(await server.statusFor(ended), 401));
  await row(page, "/write").waitFor();
  await button(page, "Pause").click();
  await box.passes("GET a.test/before");
  await containsText(page.locator(".status"), "1 new");

  await server.kill("SIGTERM");
  await containsText(page.locator("#unreachable:visible"), "The server is not responding");
  await server.serve();
  await box.passes("GET a.test/after");
  await containsText(page.locator(".status"), "Paused 1 shown 2 new");
  assert.equal(await server.statusFor(ended), 401);
  await row(page, "/write").click();
  await containsText(region(page, "Decision"), /may only read .* Denied by policy.guards\[0]/);
  await containsText(region(page, "Rules and handlers"), "readOnly policy.guards[0] denied");
  await containsText(region(page, "Under the current policy"), "Outcome a handler decides");
  await button(page, "Close").click();
  await button(page, "Resume").click();
  await hasTexts(targets(page), ["a.test/after", "a.test/before", "a.test/write"]);

  server.process.kill("SIGSTOP");
  await containsText(page.locator("#unreachable:visible"), "The server is not responding");
  await containsText(page.locator(".status"), "Not connected");
  server.process.kill("SIGCONT");
  await containsText(page.locator(".status"), "Live");
});

test("the console works on --listen with TLS, with a token and with a link", async (t) => {
  const flags = ["--tls-cert=cert.pem", "--tls-key=key.pem"];
  const server = await startServer(t, { names: ["a.test"], flags });
  const box = await server.launch("box");
  const token = await server.token("admin");
  const page = await openPage(t, `${server.url}/console/`, { ignoreHTTPSErrors: true });
  await paste(page, token);
  await containsText(page.locator(".status"), "Live");
  const link = await page.evaluate(async (token) => {
    const options = { method: "POST", headers: { authorization: `Bearer ${token}` } };
    return (await (await fetch("/v1/console/links", options)).json()).url;
  }, token);
  assert.ok(link.startsWith("https://") && link.startsWith(server.url), link);

  const linked = await openPage(t, link, { ignoreHTTPSErrors: true });
  await go(linked, "containers/box");
  await button(linked, "Lock down…").click();
  await confirm(linked, "Lock down");
  await box.isDenied("GET a.test/", "locked-down");
  await containsText(row(page, "a.test/"), "locked-down");
});

test("one server's console shows and changes a container that another server owns", async (t) => {
  const env = { OUTBOUND_DATABASE_URL: await startPostgres(t), OUTBOUND_KEY: `${"A".repeat(43)}=` };
  const owner = await startServer(t, { env, flags: ["--host-name=owner"] });
  const other = await startServer(t, { env, flags: ["--host-name=other"] });
  const box = await owner.launch("box", needsApproval);
  const page = await openConsole(t, other, "activity");
  await box.isDenied("GET b.test/", "host-not-allowed");
  await row(page, "b.test").click();
  await containsText(drawer(page), "Denied by allowedHosts");

  await go(page, "containers/box");
  await button(page, "Allow b.test").click();
  await opens(page, "Then checked by requireApproval");
  await box.isDenied("GET b.test/", "host-not-allowed");
  await confirm(page, "Allow");
  await box.passes("GET b.test/allowed");
  await containsText(row(page, "b.test/allowed"), "200");
  await containsText(region(page, "Traffic"), "1 allowed 0 failed 2 denied");

  await box.isDenied("POST a.test/deploy", "approval-required");
  await go(page, "approvals");
  await button(page, "Grant").click();
  await containsText(page.locator("article"), "granted");
  await box.passes("POST a.test/deploy");
  assert.equal((await other.api("GET", "/containers/box")).host, "owner");
});
