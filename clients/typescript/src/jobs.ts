// Jobs. The keys of a manifest and a result are in snake_case, as in a manifest's file. Times are
// in RFC 3339.

import type { NamesByHost, Policy } from "./policy.js";
import type { CallOptions } from "./transport.js";

export interface JobManifest<
  Name extends string = string,
  GuardNames extends readonly string[] = string[],
  HostNames extends NamesByHost = NamesByHost,
> {
  /** It runs once, for each tenant. */
  request_id: string;
  /** `sha256:` and 64 hexadecimal digits, with or without `NAME@` before that. */
  image_digest: string;
  /** `nonroot`, which is the default, `nobody`, `UID` or `UID:GID`. */
  user?: string;
  /** The image's entry point is not used. */
  command: readonly string[];
  env?: Record<string, string>;
  inputs?: readonly JobInput[];
  /** The one file that comes back. Its directory starts empty. */
  output?: string;
  /** A JSON Schema that the output must meet. */
  output_schema?: object;
  /** `deny` by default. */
  network?: "deny" | Policy<Name, GuardNames, HostNames>;
  limits?: JobLimits;
}

export interface JobInput {
  /** The name of a file in the tenant's folder. */
  source: string;
  mount: string;
  mode?: "read-only";
}

export interface JobLimits {
  seconds?: number;
  cpus?: number;
  memory_mb?: number;
  /** Threads count too. */
  processes?: number;
  /** Of `/tmp`. */
  disk_mb?: number;
  output_mb?: number;
}

export interface JobOptions extends CallOptions {
  /** By default the token's own, or else `default`. */
  tenant?: string | undefined;
}

export interface RunJobOptions extends JobOptions {
  /** In place of the host's choice. Only for an admin. */
  engine?: "docker" | "podman" | undefined;
  /** A folder to take the inputs from, in place of the tenant's. Only on the control socket. */
  inputs?: string | undefined;
}

/** One that is `expired` has run, and its result is no longer kept. */
export type JobStatus = "running" | "succeeded" | "failed" | "expired";

export interface JobResult {
  request_id: string;
  tenant: string;
  status: JobStatus;
  /** The ID under which its requests stand in the audit log. */
  container: string;
  /** Why it failed. */
  error: JobFailure | null;
  /** 128 and the number, for a signal. */
  exit_code: number | null;
  /** Only if it succeeded, and its manifest names one. */
  output: JobOutput | null;
  inputs: JobInputInfo[];
  /** Once it has ended. */
  requests: JobRequests | null;
  started_at: string | null;
  ended_at: string | null;
  expires_at: string | null;
}

export interface JobFailure {
  /** A newer host may add some. */
  code:
    | "not-started"
    | "exit-status"
    | "timeout"
    | "out-of-memory"
    | "too-many-processes"
    | "output-missing"
    | "output-not-a-file"
    | "output-too-large"
    | "output-invalid"
    | "cancelled"
    | "crashed"
    | "unknown"
    | (string & {});
  message: string;
}

/** `size` and `sha256` are of the bytes, which `decodeJobOutput` gives. */
export interface JobOutput {
  size: number;
  sha256: string;
  encoding: "utf-8" | "base64";
  content: string;
}

/** An input, as the job got it. */
export interface JobInputInfo {
  source: string;
  size: number;
  sha256: string;
}

/** What to reconcile before the work is tried again under another ID. */
export interface JobRequests {
  /** They may have been sent, and no answer was seen. */
  unknown: JobRequest[];
  /** They were answered, and are of a kind that changes something. */
  written: JobRequest[];
  /** If not, there may have been more of either. */
  complete: boolean;
}

export interface JobRequest {
  /** As in the audit log. */
  id: string;
  time: string;
  method: string;
  /** Without its query. Of a tunnel, the host and the port. */
  url: string;
  status: number | null;
}

/** What a job printed, which is not checked. Of a long stream, the start and the end are kept. */
export interface JobLog {
  stdout: string;
  stderr: string;
  truncated: boolean;
}

/** The bytes of the file that a job wrote. */
export function decodeJobOutput({ content, encoding }: JobOutput): Uint8Array {
  // A copy, as a small Buffer shares its memory with others.
  return new Uint8Array(Buffer.from(content, encoding));
}
