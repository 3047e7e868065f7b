// The tests are in one file so that they run in order: they share an engine, and each checks that
// it leaves the engine empty.

import assert from "node:assert/strict";
import { appendFile, cp, mkdir, readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { before, test } from "node:test";

import { binary, eventually, inCheckout, startEngine, startServer } from "../harness/harness.mjs";
import { assertLacks, docker, leftovers, run, scratch, startOrigin } from "./harness.mjs";

const BUILD = inCheckout("examples/image/build");
const IMAGES = { WORKLOAD_IMAGE: "localhost/workload", DATABASE_IMAGE: "localhost/database" };

before(() => Promise.all([run(BUILD, []), run(inCheckout("tests/examples/images"), [])]));

test("the image has the CLI and CA roots, in Docker and in Podman", async (t) => {
  const home = await scratch();
  t.after(await startEngine("podman", home));
  const podman = join(home, "bin/podman");
  await run(BUILD, [podman]);

  const version = await run(binary, ["--version"]);
  const script = "test -s /etc/ssl/certs/ca-certificates.crt && outbound --version";
  for (const engine of ["docker", podman]) {
    const flags = ["--rm", "--network=none", "--entrypoint=sh", "localhost/outbound"];
    assert.equal(await run(engine, ["run", ...flags, "-c", script]), version);
  }
  const missing = run(BUILD, [], { env: { OUTBOUND_BIN: join(home, "none") } });
  await assert.rejects(missing, /set OUTBOUND_BIN/);
});

test("Compose", async (t) => {
  const secret = "the-real-token";
  const cwd = await scratch();
  await cp(inCheckout("examples/compose"), cwd, { recursive: true });
  const origin = await startOrigin(t, cwd);
  await appendFile(join(cwd, "outbound.toml"), origin.config);
  const fastHealthcheck = { healthcheck: { interval: "300ms" } };
  const server = { ...fastHealthcheck, volumes: ["./cert.pem:/etc/cert.pem:ro"] };
  const override = { services: { server, sidecar: fastHealthcheck } };
  await writeFile(join(cwd, "compose.override.yaml"), JSON.stringify(override));

  const env = { ...IMAGES, GITHUB_TOKEN: secret };
  const compose = (...args) => run("docker-compose", args, { cwd, env });
  const inside = (...command) => compose("exec", "-T", "workload", ...command);
  const outbound = (...args) => compose("exec", "-T", "server", "outbound", ...args);
  const curl = (url) => inside("curl", "-sS", "--max-time", "10", url);
  const published = (path) => run("curl", ["-sSf", "--noproxy", "*", `127.0.0.1:8080${path}`]);
  const sawOnly = (path) =>
    assert.deepEqual(origin.seen.splice(0), [
      { url: `api.github.com${path}`, authorization: `Bearer ${secret}` },
    ]);
  const passes = async () => {
    assert.equal(await curl("https://api.github.com/user"), "origin");
    sawOnly("/user");
  };
  const starts = async () => {
    await compose("up", "--detach");
    assert.equal(await eventually(() => published("/first")), "origin");
    sawOnly("/first");
  };
  t.after(() => compose("down", "--volumes"));

  await t.test("the first request is trusted and has the secret, and the port answers", starts);

  await t.test("neither the workload nor the sidecar holds the secret or the state", async () => {
    assert.ok(!(await inside("sh", "-c", "env; cat /etc/outbound/*")).includes(secret));
    for (const service of ["workload", "sidecar"]) {
      const container = await compose("ps", "--quiet", service);
      await assertLacks(container, secret);
      assert.doesNotMatch(await docker("inspect", "--format={{.Mounts}}", container), /_state/);
    }
  });

  await t.test("another host is denied until it is allowed", async () => {
    const url = "https://registry.npmjs.org/";
    assert.match(await curl(url), /host-not-allowed/);
    assert.deepEqual(origin.seen, []);

    await outbound("container", "allow", "workload", "registry.npmjs.org");
    assert.equal(await curl(url), "origin");
    assert.deepEqual(origin.seen.splice(0), [
      { url: "registry.npmjs.org/", authorization: undefined },
    ]);
    await outbound("container", "reset", "workload", "allowed-hosts");
  });

  await t.test("the peer is reachable only on its listed port", async () => {
    assert.equal(await curl("http://db:5432/"), "hello");
    const format = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
    const address = await docker("inspect", format, await compose("ps", "--quiet", "db"));
    assert.equal(await compose("exec", "-T", "db", "curl", "-sS", `${address}:5433`), "hello");
    for (const host of ["db", address])
      assert.match(await curl(`${host}:5433`), /host-not-allowed/);

    const history = await outbound("history", "workload", "--json");
    for (const kind of ["peer", "inbound"]) assert.match(history, RegExp(`"kind": ?"${kind}"`));
  });

  await t.test("requests pass again after only the server restarts", async () => {
    await compose("restart", "server");
    await eventually(passes);
    assert.equal(await curl("http://db:5432/"), "hello");
  });

  await t.test("`up` does not disturb running services", async () => {
    await compose("up", "--detach");
    await passes();
  });

  for (const command of ["stop", "down"]) {
    await t.test(`the stack starts again after \`${command}\`, with the same CA`, async () => {
      const ca = await inside("cat", "/etc/outbound/ca.pem");
      await compose(command);
      await starts();
      assert.equal(await inside("cat", "/etc/outbound/ca.pem"), ca);
    });
  }

  await t.test("`down --volumes` leaves nothing behind", async () => {
    await compose("down", "--volumes");
    assert.deepEqual(await leftovers(), []);
  });
});

test("the orchestrator", async (t) => {
  const home = await scratch();
  const [state, sockets, temporary] = ["state", "sockets", "tmp"].map((name) => join(home, name));
  for (const directory of [sockets, temporary]) await mkdir(directory);
  const socket = join(sockets, "attach.sock");
  const origin = await startOrigin(t, home);
  await writeFile(join(home, "outbound.toml"), origin.config);
  t.after((await startServer(home, ["--attach-socket", socket])).kill);

  const orchestrate = (users, more) => {
    origin.seen.length = 0;
    const env = {
      ...IMAGES,
      OUTBOUND_HOST: "",
      OUTBOUND_STATE_DIR: state,
      OUTBOUND_ATTACH_SOCKET: socket,
      TMPDIR: temporary,
      GITHUB_TOKEN_ALICE: "secret-of-alice",
      GITHUB_TOKEN_BOB: "secret-of-bob",
      ...more,
    };
    return run("node", [inCheckout("examples/orchestrator/dist/main.js"), ...users], { env });
  };
  const list = async (what) =>
    JSON.parse(await run(binary, [what, "list", "--json", "--state-dir", state]));
  const assertNothingIsLeft = async () => {
    const lists = [leftovers(), list("container"), list("token"), readdir(temporary)];
    assert.deepEqual((await Promise.all(lists)).flat(), []);
  };

  await t.test("each container has its own token, installs, and is then denied", async () => {
    // Delay each container's first request, so that the test can inspect the running containers.
    const held = [];
    origin.answer = (_, response) => held.push(response);
    const running = orchestrate(["alice", "bob"]);
    await Promise.race([running, eventually(() => assert.equal(held.length, 2))]);
    const ids = (await list("container")).map(({ id }) => id);
    const bound = (await list("token")).map(({ scope, container }) => [scope, container]);
    assert.deepEqual(bound, [
      ["attach", ids[0]],
      ["attach", ids[1]],
    ]);

    origin.answer = (_, response) => response.end("origin");
    for (const id of ids) {
      for (const container of [id, `${id}-sidecar`]) await assertLacks(container, "secret-of");
      assert.doesNotMatch(await docker("exec", id, "env"), /secret-of|OUTBOUND_TOKEN/);
      await docker("exec", id, "curl", "-sSf", `https://api.github.com/${id.split("-")[0]}`);
    }
    for (const response of held) response.end();

    const lines = (await running).split("\n");
    for (const user of ["alice", "bob"]) {
      assert.deepEqual(
        lines.filter((line) => line.startsWith(user)),
        [
          `${user}: 200 from https://api.github.com/user`,
          `${user}: installed`,
          `${user}: 403 from https://registry.npmjs.org/semver`,
          `${user}: 403 from https://api.github.com/user`,
        ],
      );
    }
    // Each container requested the package and /user twice. Only the first of each reached the
    // origin.
    assert.deepEqual(origin.seen.map(({ url, authorization }) => [url, authorization]).sort(), [
      ["api.github.com/alice", "Bearer secret-of-alice"],
      ["api.github.com/bob", "Bearer secret-of-bob"],
      ["api.github.com/user", "Bearer secret-of-alice"],
      ["api.github.com/user", "Bearer secret-of-bob"],
      ["registry.npmjs.org/semver", undefined],
      ["registry.npmjs.org/semver", undefined],
    ]);
    await assertNothingIsLeft();
  });

  await t.test("it cleans up after an install that fails", async () => {
    origin.answer = (_, response) => response.writeHead(500).end();
    await assert.rejects(orchestrate(["alice"]), { code: 1, stderr: /npm install/ });
    await assertNothingIsLeft();
  });

  await t.test("it cleans up after a sidecar that cannot attach", async () => {
    const running = orchestrate(["alice"], { OUTBOUND_ATTACH_SOCKET: join(sockets, "none") });
    await assert.rejects(running, { code: 1, stderr: /exited before it was ready\n$/ });
    await assertNothingIsLeft();
  });

  await t.test("it cleans up after a signal", async () => {
    const running = orchestrate(["alice"]);
    origin.answer = () => running.child.kill("SIGTERM");
    await assert.rejects(running, { code: 1, stderr: /aborted/ });
    await assertNothingIsLeft();
  });
});
