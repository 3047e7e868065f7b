// A container's history, and what is added to it from outside HTTP. Times are in RFC 3339.

import type { Pattern } from "./policy.js";
import type { CallOptions } from "./transport.js";

export type Outcome = "succeeded" | "failed" | "not-sent" | "unknown";

export type EntryState = Outcome | "pending" | "denied";

export type EntryKind =
  | "request"
  | "websocket"
  | "tunnel"
  | "peer"
  | "inbound"
  | "fetch"
  | "action"
  | "event"
  | "approval"
  | "policy"
  | "gap";

/** An operation at one moment. One that was pending has a second entry, with its outcome. */
export interface Entry {
  /** Its place in the container's log. Positions grow, and some are skipped. */
  position: number;
  time: string;
  /** By the host's steady clock, which windows are measured with. */
  clockMs: number;
  container: string;
  id: string;
  kind: EntryKind;
  /** When the operation began to count. The same in both of its entries. */
  opened: { position: number; clockMs: number };
  decision?: "allowed" | "denied";
  state: EntryState;
  method?: string;
  scheme?: string;
  host?: string;
  port?: number;
  /** The name of an action or an event. */
  action?: string;
  /** As sent, or the resource of an action or an event. */
  path?: string;
  hasQuery?: boolean;
  /** With spaces between. */
  queryKeys?: string;
  /** Their names, with spaces between. */
  headers?: string;
  /** The length of its body, where that is known. */
  bytes?: number;
  /** The origin that a handler sent it to instead. */
  sentTo?: string;
  status?: number;
  /** Of the denial or the failure. */
  code?: string;
  /** The version of the container's policy. */
  policy: number;
  /** `observed` is the code of the denial that an observing guard would have made. */
  handlers?: { handler: string; version: string; observed?: string }[];
  tags?: { series: string; key?: string; amount: number }[];
  /** The ID of the approval that it asked for, spent or is about. */
  approval?: string;
  /** Who reported an action or an event, or decided an approval. */
  source?: string;
  attributes?: Record<string, unknown>;
  /** Of a `policy` entry: whether requests wait for their entries to be stored from then on. */
  durable?: boolean;
  /** From its arrival until it was decided, and until its admission was stored. */
  micros?: { decided: number; inViews?: number; stored?: number };
}

/** An entry must pass each filter that is given. A list stands for any of its members. */
export interface HistoryOptions extends CallOptions {
  state?: EntryState | readonly EntryState[] | undefined;
  kind?: EntryKind | readonly EntryKind[] | undefined;
  method?: string | readonly string[] | undefined;
  /** The whole name of an action or an event. */
  action?: string | readonly string[] | undefined;
  host?: Pattern | undefined;
  since?: string | Date | undefined;
  /** Start after this `position`. */
  after?: number | undefined;
}

interface Reported {
  /** Such as `fs:read`, `shell:exec` or `mcp:call`. */
  name: string;
  /** What it is done to, as a path. It is logged. */
  resource?: string;
  /** To report its outcome by, in place of the one that the host makes. */
  id?: string;
  /** Without an outcome by then, it is unknown. An hour by default. */
  timeoutSeconds?: number;
}

export interface Action extends Reported {
  /** Guards see it as the body, and an approval is bound to it. It is not logged. */
  input?: unknown;
  /** Whether it only reads. By default, whether its name ends in `:read`. */
  reads?: boolean;
}

export interface Verdict {
  id: string;
  allowed: boolean;
  /** Of the denial. */
  code: string | null;
  message: string | null;
}

/** A fact, in the series `event:NAME`. */
export interface TrustedEvent extends Reported {
  key?: string;
  /** 1 by default. */
  amount?: number;
  attributes?: Record<string, unknown>;
  /** `succeeded` by default. One that is `pending` has its outcome reported later. */
  state?: Outcome | "pending";
}

/** A line of the audit log, by its place in the chain and its hash. */
export interface AuditLink {
  sequence: number;
  hash: string;
}
