// Finds the host, from options or else from the environment.

import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

import { OutboundError } from "./error.js";

export interface ConnectionOptions {
  /** The state directory of a host on this machine, which holds `control.sock`. */
  stateDir?: string | undefined;
  /** The `--listen` address of a host, as an `http://` or `https://` URL. */
  url?: string | undefined;
  /** The bearer token for `url` or `OUTBOUND_HOST`. */
  token?: string | undefined;
  /** The PEM text of the authorities to trust for `https://`, in place of the usual ones. */
  ca?: string | undefined;
  /** How long the host may be silent during a call. By default two minutes. */
  timeoutMs?: number | undefined;
}

export type Endpoint =
  { socketPath: string } | { url: URL; token: string | undefined; ca: string | undefined };

export function findEndpoint({ stateDir, url, token, ca }: ConnectionOptions): Endpoint {
  if (url !== undefined && stateDir !== undefined) {
    throw invalid("give `url` or `stateDir`, not both");
  }
  // OUTBOUND_TOKEN belongs to OUTBOUND_HOST, and goes to no other.
  if (url !== undefined) return remote("`url`", url, token, ca);
  const host = variable("OUTBOUND_HOST");
  if (stateDir === undefined && host !== undefined) {
    return remote("OUTBOUND_HOST", host, token ?? variable("OUTBOUND_TOKEN"), ca);
  }
  // The socket makes its user an admin, which is not what the holder of a token expects.
  if (token !== undefined || ca !== undefined) {
    throw invalid("`token` and `ca` are for a URL; give `url` or set OUTBOUND_HOST");
  }
  return { socketPath: resolve(stateDir ?? defaultStateDir(), "control.sock") };
}

function remote(source: string, text: string, token?: string, ca?: string): Endpoint {
  // Neither message repeats the value, which may hold a credential.
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== url.origin + url.pathname) {
    throw invalid(`${source} must be like https://HOST:PORT, with no user, password or query`);
  }
  token = token?.trim();
  if (token !== undefined && !/^[!-~]+$/.test(token)) {
    throw invalid("the token is empty, or has characters that no token has");
  }
  return { url, token, ca };
}

function defaultStateDir(): string {
  const xdg = variable("XDG_STATE_HOME");
  const stateHome = xdg !== undefined && isAbsolute(xdg) ? xdg : join(homedir(), ".local/state");
  return variable("OUTBOUND_STATE_DIR") ?? join(stateHome, "outbound");
}

/** An empty variable counts as unset. */
function variable(name: string): string | undefined {
  return process.env[name] || undefined;
}

function invalid(message: string): OutboundError {
  return new OutboundError(null, "invalid", message);
}
