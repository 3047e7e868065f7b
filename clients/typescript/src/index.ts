export type * from "./approvals.js";
export type { ConnectionOptions } from "./connection.js";
export type { Container } from "./container.js";
export { OutboundError, type ErrorCode } from "./error.js";
export type * from "./history.js";
export { Outbound } from "./outbound.js";
export type * from "./policy.js";
export type * from "./resources.js";
export type { CallOptions, ChangeOptions, ListOptions, PutOptions } from "./transport.js";
