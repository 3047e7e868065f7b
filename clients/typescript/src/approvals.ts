// Requests for a person's approval. Times are in RFC 3339.

import type { CallOptions, ListOptions } from "./transport.js";

export type ApprovalState = "pending" | "granted" | "denied" | "spent" | "revoked" | "expired";

export interface Approval {
  id: string;
  container: string;
  state: ApprovalState;
  reason: string;
  method: string;
  /** With its query. For an action, its name and its resource. */
  url: string;
  bodyLength: number;
  /** The body's first bytes, as text. */
  bodyStart: string;
  /** Of the method, the URL and the whole body. */
  digest: string;
  askedAt: string;
  /** A decision starts the time anew. */
  expiresAt: string;
  /** `token:NAME`, or `local` for the control socket. */
  approver: string | null;
}

export interface ApprovalListOptions extends ListOptions {
  state?: ApprovalState | readonly ApprovalState[] | undefined;
  container?: string | undefined;
}

export interface DecisionOptions extends CallOptions {
  /** The `digest` that the approver saw. If the request has another, the call fails with `conflict`. */
  digest?: string | undefined;
}
