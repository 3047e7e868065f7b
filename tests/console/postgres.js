// Runs a real PostgreSQL on loopback.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { chown, mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import { readUntil } from "../harness/harness.mjs";

/** PostgreSQL refuses to run as root. */
const NOBODY = 65534;

/** Returns the URL of a database that stops when the test `t` ends. */
export async function startPostgres(t) {
  const cwd = await mkdtemp(join(tmpdir(), "outbound-postgres-"));
  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  if (user.uid) await chown(cwd, NOBODY, NOBODY);
  const run = promisify(execFile);
  // The links on the PATH may be in a folder that the other user cannot enter.
  const folder = (
    await run("sh", ["-c", 'dirname "$(realpath "$(command -v initdb)")"'])
  ).stdout.trim();
  await run(join(folder, "initdb"), "--no-sync -A trust -U me data".split(" "), { cwd, ...user });

  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const flags = `-D data -h 127.0.0.1 -p ${port} -k ${cwd} -F -c shared_buffers=16MB`.split(" ");
  const child = spawn(join(folder, "postgres"), flags, { cwd, ...user });
  const exited = once(child, "exit");
  t.after(async () => {
    child.kill("SIGQUIT");
    await exited;
    await rm(cwd, { recursive: true });
  });
  await readUntil(child.stderr, /ready to accept connections/);
  return `postgres://me@127.0.0.1:${port}/postgres`;
}
