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
  | "admin"
  | "gap";

/** An operation at one moment. One that was pending has a second entry, with its outcome. */
export interface Entry {
  /** Its place in the container's log. Positions grow, and some are skipped. 0 if `admin`. */
  position: number;
  time: string;
  /** By the host's steady clock, which windows are measured with. */
  clockMs: number;
  /** Empty in an `admin` entry that is about no container. */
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
  /** The name of an action or an event, or what an `admin` entry did, as `secret.set`. */
  action?: string;
  /** As sent; the resource of an action or an event; or the name of what an `admin` entry changed. */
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
  handlers?: Turn[];
  tags?: { series: string; key?: string; amount: number }[];
  /** The ID of the approval that it asked for, spent or is about. */
  approval?: string;
  /** Who reported an action or an event, decided an approval, made a change, or connected. */
  source?: string;
  attributes?: Record<string, unknown>;
  /** Of a `policy` entry: what was changed, in words for people. */
  change?: string;
  /** Of a `policy` entry: whether requests wait for their entries to be stored from then on. */
  durable?: boolean;
  /** From its arrival until it was decided, until its admission was stored, and until it ended. */
  micros?: { decided: number; inViews?: number; stored?: number; ended?: number };
}

/** A handler's part in an operation. */
export interface Turn {
  handler: string;
  version: string;
  /** Where its binding was written, as `policy.guards[0]`. */
  rule?: string;
  /** Until it had decided, with all that it waited for. */
  micros?: number;
  /** The code of the denial that an observing guard would have made. */
  observed?: string;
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

/** For reading what is there so far. Neither can be followed. */
export interface RangeOptions {
  /** End before this place, which is counted as `after` is. */
  before?: number | undefined;
  /** Only the newest so many, up to 1000. In place of `after`. */
  last?: number | undefined;
}

export interface ActivityOptions extends HistoryOptions {
  container?: string | readonly string[] | undefined;
  /** Start after this sequence of the audit log. */
  after?: number | undefined;
}

/** An entry, or word that the follower fell so far behind that some were skipped. */
export interface ActivityEvent {
  /** Of the audit log: the `after` to go on from. */
  sequence: number;
  /** Null if lines were skipped. */
  entry: Entry | null;
  /** How many lines of the audit log, whether or not they pass the filters. 0 with an entry. */
  skipped: number;
}

/** What the host remembers of a recent request. It may quote a query or a body. */
export interface Notes {
  /** Why it was denied, or failed. */
  message: string | null;
  log: LogLine[];
}

export interface LogLine {
  handler: string;
  level: string;
  line: string;
}

export interface Overview {
  /** The last changes of policy, decisions on approvals and gaps, oldest first. */
  milestones: Entry[];
  taints: TaintState[];
  budgets: Budget[];
  traffic: Traffic;
}

/** What a binding of `taint` would find. */
export interface TaintState {
  rule: string;
  /** The first read of one of its sources. */
  cause: Entry | null;
  /** Whether such a read may have been lost, which taints the container too. */
  incomplete: boolean;
}

/** What a binding of `rateLimit` would find. */
export interface Budget {
  rule: string;
  limit: number;
  /** Null if part of the window has been lost. */
  spent: number | null;
  windowSeconds: number | null;
  /** What is summed. Null if requests are counted. */
  sum: string | null;
}

/** Of the last 10,000 operations. */
export interface Traffic {
  since: string | null;
  bucketSeconds: number;
  buckets: TrafficBucket[];
  /** The busiest first. */
  hosts: HostTraffic[];
}

interface Counts {
  allowed: number;
  denied: number;
  /** Let through, and did not succeed. */
  failed: number;
}

export interface TrafficBucket extends Counts {
  time: string;
}

export interface HostTraffic extends Counts {
  host: string;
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
  /** Of the denial, as `locked-down`. */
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
