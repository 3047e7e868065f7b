// Requests that wait for a person's approval. Times are in RFC 3339.

import type { ApprovalState } from "./generated.js";
import type { CallOptions, ListOptions } from "./transport.js";

export type { Approval, ApprovalState } from "./generated.js";

export interface ApprovalListOptions extends ListOptions {
  state?: ApprovalState | readonly ApprovalState[] | undefined;
  container?: string | undefined;
}

export interface DecisionOptions extends CallOptions {
  /** The `digest` that the approver saw. The call fails with `conflict` if it does not match. */
  digest?: string | undefined;
}
