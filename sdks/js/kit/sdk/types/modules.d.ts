// The modules that a handler can import. Each function that asks the host fails with a `HostError`.

declare module "outbound:handler" {
  /** The default export: this, or an object that has it as its `fetch` method. */
  export type Handler<Secret extends string = string, Params = Record<string, unknown>> = (
    request: Request,
    env: Env<Secret>,
    ctx: Context<Params>,
  ) => Response | Denial | Promise<Response | Denial>;

  /**
   * Stand-ins for the container's secrets, which the host fills in as a request leaves. One can end a
   * header, be the password of Basic credentials, or be a whole value of the query.
   */
  export type Env<Secret extends string = string> = Readonly<Record<Secret, string>>;

  export interface Context<Params = Record<string, unknown>> {
    /** The container that sent the request. The workload cannot forge it. */
    readonly containerId: string;
    /** The ID that the host's denials and log lines give this request. */
    readonly requestId: string;
    /** Whether this is a guard whose denials are only recorded. */
    readonly observing: boolean;
    /** The binding's params, frozen. To vet them, export a `checkParams(params)` that throws. */
    readonly params: Params;
    /** Lets work go on after a response has left. A denial waits for it. */
    waitUntil(promise: Promise<unknown>): void;
  }

  /** The host's standard refusal, recorded as a denial. Return it or throw it. */
  export class Denial extends Error {
    /**
     * @param code For programs: up to 64 letters, digits and hyphens.
     * @param message For the workload: say what happened and what to ask for.
     * @param init The status is from 400 to 599, and 403 unless given.
     */
    constructor(
      code: string,
      message: string,
      init?: { status?: number; headers?: HeadersInit; reply?: Reply },
    );
    readonly code: string;
    readonly status: number;
    readonly headers: Headers;
    readonly reply: Reply | undefined;
  }

  /** Takes the place of a denial's standard reply, for a client with a protocol of its own. */
  export interface Reply {
    /** From 200 to 599. It is recorded as a denial all the same. */
    status: number;
    contentType: string;
    body: string | Uint8Array;
  }

  /** A failure that the host reported. Uncaught, it reaches the workload with the host's status. */
  export class HostError extends TypeError {
    private constructor();
    /** Such as `not-granted` or `upstream-timeout`. */
    readonly code: string;
  }

  /** Where a request goes, as the host reads it. */
  export interface Target {
    /** `http` or `https`. */
    scheme: string;
    /** Lower case, in IDNA form, without a final dot. An IPv6 address has brackets. */
    host: string;
    port: number;
    /** As sent, so it may hold `..` and escapes. */
    path: string;
    /** As sent, without the `?`. */
    query: string | null;
    /** Such as `fs:read`, where the request stands for something that is not HTTP. */
    action: string | null;
  }

  export function target(request: Request): Target;

  /**
   * Whether the path is `prefix` or below it however the origin reads it. Use this, and not
   * `URL.pathname`, to allow by path. `*` stands for any characters within a segment.
   */
  export function pathWithin(request: Request, prefix: string): boolean;

  /** Each value of one key of the query, decoded. */
  export function queryValues(request: Request, key: string): string[];

  /** Hosts, globs and CIDR blocks. */
  export class PatternSet {
    constructor(patterns: readonly string[]);
    matches(request: Request): boolean;
  }

  /** What a binding's `match` is written in. */
  export interface FilterInit {
    hosts?: readonly string[];
    methods?: readonly string[];
    paths?: readonly string[];
    actions?: readonly string[];
  }

  export class Filter {
    constructor(init: FilterInit | readonly FilterInit[]);
    /** However the origin reads the path. For what is to be allowed. */
    matches(request: Request): boolean;
    /** In some reading of the path. For what is to be restricted. */
    mayMatch(request: Request): boolean;
  }

  export interface Prefix {
    bytes: Uint8Array<ArrayBuffer>;
    /** False where more may follow. */
    complete: boolean;
  }

  /** The first bytes of a body, decoded. It still leaves as it was sent. Call it before using `body`. */
  export function peek(message: Request | Response, limit: number): Promise<Prefix>;

  /** The length of the body as it is sent. Call it before using `body`. */
  export function measure(request: Request): Promise<number>;

  /** The trailers of a body that has been read to its end. */
  export function trailers(message: Request | Response): Headers;

  /** Ends the body with what `make` returns once the body has been written. */
  export function setTrailers(message: Request | Response, make: () => HeadersInit): void;

  /** The value of a secret in the `reveal` grant. To send a secret, use `env` instead. */
  export function reveal(secret: string): string;
  export function revealBytes(secret: string): Uint8Array<ArrayBuffer>;

  /** What is left out is taken from the secret, or from the client's own signature. */
  export interface AwsScope {
    accessKeyId?: string;
    region?: string;
    service?: string;
  }

  /** A request that the host signs for AWS as it leaves, with the secret of this name. */
  export function signAws(request: Request, secret: string, scope?: AwsScope): Request;

  /** Makes the binding of the `switchTo` grant that names this handler the container's catch-all. */
  export function setOutboundHandler(name: string): void;
}

/** What the container has done. Using it makes each of its requests wait for two disk writes. */
declare module "outbound:history" {
  import type { Filter } from "outbound:handler";

  export type Outcome = "succeeded" | "failed" | "unknown";
  export type State = Outcome | "denied" | "pending" | "not-sent";

  /** What counts against a limit on successes. */
  export const MAYBE_SUCCEEDED: readonly State[];
  /** All that an origin may have seen. */
  export const MAYBE_SENT: readonly State[];
  /** All that was let through. */
  export const ALLOWED: readonly State[];

  /** Some operations of a series. A pending one lies in every window and after every position. */
  export interface Query {
    /** A tag, `event:NAME`, or what `select` returned. */
    series: string;
    states: readonly State[];
    key?: string;
    withinMs?: number;
    /** A position in the log. */
    after?: number;
  }

  export interface Entry {
    /** Where in the log it began. */
    position: number;
    state: State;
    openedMs: number;
    settledMs: number | null;
    key: string;
    amount: number;
    /** Who reported an event or an action: `token:NAME`, `local`, or the untrusted `workload`. */
    source: string | null;
    /** Of an event. */
    attributes: Record<string, unknown> | null;
  }

  /** The history without the current request. A query over a lost span fails with `incomplete`. */
  export interface View {
    /** By a clock that never steps. */
    readonly nowMs: number;
    count(query: Query): number;
    sum(query: Query): number;
    /** Of those in the query's states, the one that began last, if it lies in the query's span. */
    last(query: Query): Entry | null;
    /** Counts the current request at once, by default with an amount of 1. A denial releases it. */
    tag(series: string, options?: { key?: string; amount?: number }): void;
    /** Revokes the current request when another operation is added to the query's series and key. */
    endWhen(query: Query): void;
  }

  /** Opens a view for as long as `decide` runs. The container waits meanwhile, so it cannot be async. */
  export function view<T>(decide: (view: View) => T): T;

  /** Names the series of all that may match, past operations included. Call it before `view`. */
  export function select(filter: Filter): string;

  /** Like `select`, of the requests that this binding applies to. The handler may tag it. */
  export function selectOwn(filter?: Filter): string;

  /** Corrects the outcome that the status suggests, before the container sees the response. */
  export function settle(outcome: Outcome): void;

  /**
   * Keeps an answered request pending until it is reported by `id`, in any call. An empty ID stands for the
   * current request, and lasts until this call ends.
   */
  export function defer(id: string): void;

  /** Settles the request that was deferred under `id`, if there is one. */
  export function report(id: string, outcome: Outcome): void;
}

/** Using it makes each of the container's requests wait for two disk writes. */
declare module "outbound:approvals" {
  export interface ApprovalOptions {
    /** For the person who is asked. */
    reason: string;
    /** How long to wait for the answer; by default, not at all. */
    waitMs?: number;
    /** How long an approval lasts; by default, 15 minutes. */
    validMs?: number;
  }

  /**
   * Asks a person about exactly this method, URL and body, which must then be fetched unchanged,
   * without a look at `body`. Throws `approval-required` or `approval-denied`.
   */
  export function requireApproval(request: Request, options: ApprovalOptions): void;
}

/** Durable storage that is this handler's alone, for this container alone. */
declare module "outbound:store" {
  /** A value as it was when it was found. */
  export interface Item {
    readonly key: string;
    readonly size: number;
    /** Differs after each write, and is never 0. */
    readonly version: number;
    /** In milliseconds since 1970. */
    readonly writtenMs: number;
    readonly metadata: string;
    /** As a body, it never enters Wasm. Fails with `store-conflict` if the value has been replaced. */
    read(range?: Range): ReadableStream<Uint8Array>;
  }

  export interface Range {
    offset?: number;
    length?: number;
  }

  export interface UploadOptions {
    /** Up to 4,096 bytes. */
    metadata?: string;
    /** Fail with `store-conflict` unless the key has this version, or with 0, no value. */
    ifVersion?: number;
    /** Fail with `body-too-large` if the value is longer. */
    maxSize?: number;
    /** A bound on all of this handler's keys and values together. */
    quota?: number;
  }

  export interface ListOptions {
    prefix?: string;
    /** The last key of the page before. */
    after?: string;
    /** At most 1,000, which is the default. */
    limit?: number;
  }

  /** For values of up to 4 MiB. Read a longer one through `find`. */
  export function get(key: string): Promise<string | null>;
  export function getBytes(key: string): Promise<Uint8Array<ArrayBuffer> | null>;
  export function put(key: string, value: BodyInit): Promise<void>;
  /** A write with conditions. The body of a request or a response never enters Wasm. */
  export function upload(
    key: string,
    body: BodyInit | null,
    options?: UploadOptions,
  ): Promise<Item>;
  export function find(key: string): Promise<Item | null>;
  /** In the order of their keys. */
  export function list(options?: ListOptions): Promise<Item[]>;
  /** Says whether there was a value. */
  function remove(key: string, options?: { ifVersion?: number }): Promise<boolean>;
  export { remove as delete };
}
