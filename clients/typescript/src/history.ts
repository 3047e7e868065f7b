// A container's history, and the actions and events reported to it. Times are in RFC 3339.

import type { Entry, EntryKind, EntryState, Pattern } from "./generated.js";
import type { CallOptions } from "./transport.js";

export type {
  Action,
  AuditLink,
  Budget,
  DenialCount,
  Entry,
  EntryKind,
  EntryState,
  HostTraffic,
  LogLine,
  Notes,
  Overview,
  TaintState,
  Traffic,
  TrafficBucket,
  TrustedEvent,
  Turn,
  Verdict,
} from "./generated.js";

export type Outcome = Exclude<EntryState, "pending" | "denied">;

/** An entry must match every filter. A list matches any of its members. */
export interface HistoryOptions extends CallOptions {
  state?: EntryState | readonly EntryState[] | undefined;
  kind?: EntryKind | readonly EntryKind[] | undefined;
  method?: string | readonly string[] | undefined;
  /** The full name of an action or an event. */
  action?: string | readonly string[] | undefined;
  host?: Pattern | undefined;
  since?: string | Date | undefined;
  /** Start after this `position`. */
  after?: number | undefined;
}

/** Options for listing entries. They are not available when following. */
export interface RangeOptions {
  /** End before this position or sequence number, as for `after`. */
  before?: number | undefined;
  /** Return only this many of the newest entries, up to 1000. Use it instead of `after`. */
  last?: number | undefined;
}

export interface ActivityOptions extends HistoryOptions {
  container?: string | readonly string[] | undefined;
  /** Start after this sequence number of the audit log. */
  after?: number | undefined;
}

/** An entry, or a notice that the server skipped lines because the reader fell behind. */
export interface ActivityEvent {
  /** The sequence number in the audit log. Pass it as `after` to resume. */
  sequence: number;
  /** Null if lines were skipped. */
  entry: Entry | null;
  /** The number of audit log lines skipped, matching the filters or not. 0 if there is an entry. */
  skipped: number;
}
