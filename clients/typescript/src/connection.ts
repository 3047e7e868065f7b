// Finds the server's address in the options, or else in the environment.

import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

import { OutboundError } from "./error.js";

export interface ConnectionOptions {
  /** The state directory of a server on this machine, which holds `control.sock`. */
  stateDir?: string | undefined;
  /** The `--listen` address of a server, as an `http://` or `https://` URL. */
  url?: string | undefined;
  /** The bearer token for `url` or `OUTBOUND_HOST`. */
  token?: string | undefined;
  /** CA certificates in PEM to trust for `https://`, instead of the default ones. */
  ca?: string | undefined;
  /** How long a call may go without data from the server. The default is two minutes. */
  timeoutMs?: number | undefined;
}

export type Endpoint =
  { socketPath: string } | { url: URL; token: string | undefined; ca: string | undefined };

export function findEndpoint({ stateDir, url, token, ca }: ConnectionOptions): Endpoint {
  if (url !== undefined && stateDir !== undefined) {
    throw invalid("pass `url` or `stateDir`, not both");
  }
  // OUTBOUND_TOKEN is only ever sent to OUTBOUND_HOST.
  if (url !== undefined) return remote("`url`", url, token, ca);
  const serverUrl = variable("OUTBOUND_HOST");
  if (stateDir === undefined && serverUrl !== undefined) {
    return remote("OUTBOUND_HOST", serverUrl, token ?? variable("OUTBOUND_TOKEN"), ca);
  }
  // The socket grants admin access, which a caller who passes a token would not expect.
  if (token !== undefined || ca !== undefined) {
    throw invalid("`token` and `ca` require a URL; pass `url` or set OUTBOUND_HOST");
  }
  return { socketPath: resolve(stateDir ?? defaultStateDir(), "control.sock") };
}

function remote(source: string, text: string, token?: string, ca?: string): Endpoint {
  // The error messages omit the values, which may contain a credential.
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== url.origin + url.pathname) {
    throw invalid(
      `${source} must have the form https://HOST:PORT, with no user, password or query`,
    );
  }
  token = token?.trim();
  if (token !== undefined && !/^[!-~]+$/.test(token)) {
    throw invalid("the token is empty or contains invalid characters");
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
