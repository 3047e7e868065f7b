/** The host's codes, then the client's own. A newer host may add some. */
export type ErrorCode =
  | "malformed-json"
  | "invalid"
  | "invalid-wasm"
  | "unauthorized"
  | "forbidden"
  | "not-found"
  | "method-not-allowed"
  | "conflict"
  | "precondition-failed"
  | "too-large"
  | "internal"
  | "state-unwritable"
  | "too-many"
  | "unavailable"
  | "unhealthy"
  | "connection-failed"
  | "timeout"
  | "aborted"
  | "bad-reply"
  | (string & {});

/** A call that failed. After a 4xx nothing has changed; with no reply, a change may have been made. */
export class OutboundError extends Error {
  override readonly name = "OutboundError";

  constructor(
    /** The HTTP status, or null if there was no reply. */
    readonly status: number | null,
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}
