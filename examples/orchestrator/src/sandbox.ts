// A Docker container whose only way to the network is the host.

import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { chmod, mkdir, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import { Outbound, type Container } from "outbound-client";

/** Runs a command in the container, and returns its output. */
type Exec = (...command: string[]) => Promise<string>;

const IMAGE = process.env.WORKLOAD_IMAGE ?? "node:22";
const SOCKET = resolve(process.env.OUTBOUND_ATTACH_SOCKET ?? "/run/outbound/attach.sock");

const outbound = new Outbound();
const run = promisify(execFile);

// A signal fails the running command, so that everything is cleared away as after any other failure.
const stopping = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stopping.abort());

/** Calls `work` with a new container that may reach nothing yet, and removes it however that ends. */
export async function withSandbox(
  name: string,
  work: (box: Container, exec: Exec) => Promise<void>,
): Promise<void> {
  const id = `${name}-${randomUUID().slice(0, 8)}`;
  const sidecar = `${id}-sidecar`;
  const undo: (() => Promise<unknown>)[] = [];
  try {
    const box = outbound.container(id);
    await box.put({ policy: {} }, { createOnly: true });
    // Its secrets and its token go with it.
    undo.push(() => box.delete());
    const { token } = await outbound.createToken(id, "attach", { container: id });

    // The sidecar is another user, and writes here. The private parent keeps all others out.
    const parent = await mkdtemp(join(tmpdir(), "sandbox-"));
    undo.push(() => rm(parent, { recursive: true }));
    const trust = join(parent, "trust");
    await mkdir(trust);
    await chmod(trust, 0o777);

    undo.push(() => docker(["rm", "--force", "--volumes", id, sidecar]));
    const sidecarFlags = [
      ["--name", sidecar, "--network", "none", "--read-only", "--env", "OUTBOUND_TOKEN"],
      ["--cap-drop", "ALL", "--cap-add", "NET_ADMIN", "--cap-add", "NET_BIND_SERVICE"],
      // The directory, as a host that restarts makes a new socket.
      ["--mount", `type=bind,source=${dirname(SOCKET)},target=/run/outbound,readonly`],
      ["--mount", `type=bind,source=${trust},target=/etc/outbound`],
      ["localhost/outbound", "sidecar", "--id", id, "--trust-dir", "/etc/outbound"],
      ["--socket", `/run/outbound/${basename(SOCKET)}`],
    ];
    await docker(["create", ...sidecarFlags.flat()], { OUTBOUND_TOKEN: token });
    await startUntilReady(sidecar);

    const workloadFlags = [
      ["--name", id, "--network", `container:${sidecar}`, "--cap-drop", "NET_RAW"],
      ["--mount", `type=bind,source=${trust},target=/etc/outbound,readonly`],
      ["--env-file", join(trust, "env"), IMAGE, "sleep", "86400"],
    ];
    await docker(["run", "--detach", ...workloadFlags.flat()]);

    await work(box, async (...command) => {
      return (await run("docker", ["exec", id, ...command], { signal: stopping.signal })).stdout;
    });
  } finally {
    for (const step of undo.reverse()) {
      await step().catch((error: unknown) => {
        console.error(`${id} is not cleared away: ${String(error)}`);
        process.exitCode = 1;
      });
    }
  }
}

async function startUntilReady(sidecar: string): Promise<void> {
  const { stdout } = spawn("docker", ["start", "--attach", sidecar], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  for await (const line of createInterface(stdout)) {
    if (line === "ready") return;
  }
  throw new Error("the sidecar ended before it was ready");
}

function docker(args: string[], env: Record<string, string> = {}): Promise<unknown> {
  return run("docker", args, { env: { ...process.env, ...env } });
}
