import { resolve } from "node:path";

import type { Approval, ApprovalListOptions, DecisionOptions } from "./approvals.js";
import { conceal } from "./conceal.js";
import { findEndpoint, type ConnectionOptions } from "./connection.js";
import { Container } from "./container.js";
import { historyQuery, readActivity } from "./entries.js";
import type { ActivityEvent, ActivityOptions, AuditLink, Entry, RangeOptions } from "./history.js";
import type { JobLog, JobManifest, JobOptions, JobResult, RunJobOptions } from "./jobs.js";
import type { Exclusivity, Grants, HandlerName, NamesByHost } from "./policy.js";
import type {
  Caller,
  ConsoleLink,
  ConsoleScope,
  ContainerSummary,
  HandlerInfo,
  Health,
  HostInfo,
  IdentityKeys,
  IdentityProvider,
  NewToken,
  Scope,
  Secret,
  SecretInfo,
  TokenInfo,
  TokenOptions,
} from "./resources.js";
import { route, Transport } from "./transport.js";
import type { CallOptions, ChangeOptions, ListOptions, PutOptions } from "./transport.js";

/** A client of one `outbound serve`. It holds no connection, so there is nothing to close. */
export class Outbound {
  readonly #transport: Transport;

  /**
   * Without `url` or `stateDir` it uses `OUTBOUND_HOST` with `OUTBOUND_TOKEN`, else the socket in
   * `OUTBOUND_STATE_DIR`, else the one in the default state directory.
   */
  constructor(options: ConnectionOptions = {}) {
    this.#transport = new Transport(findEndpoint(options), options.timeoutMs);
  }

  /** Fails with `unhealthy` and the cause if the server cannot do its job. */
  health(options?: CallOptions): Promise<Health> {
    return this.#transport.call("GET", "/v1/health", { ...options });
  }

  /** The keys that containers' identity tokens are checked with. */
  identityKeys(options?: CallOptions): Promise<IdentityKeys> {
    return this.#transport.call("GET", "/.well-known/jwks.json", { ...options });
  }

  identityProvider(options?: CallOptions): Promise<IdentityProvider> {
    return this.#transport.call("GET", "/.well-known/openid-configuration", { ...options });
  }

  openApi(options?: CallOptions): Promise<Record<string, unknown>> {
    return this.#transport.call("GET", "/v1/openapi.json", { ...options });
  }

  /** The members of the fleet. A host that is in none lists nothing. */
  listHosts(options: ListOptions = {}): AsyncIterable<HostInfo> {
    return this.#transport.list("/v1/hosts", options);
  }

  /** A handle on a container. This makes no call: `put` registers the container. */
  container(id: string): Container {
    return new Container(this.#transport, id);
  }

  /** All containers, or those with a `label`, written `KEY=VALUE`. */
  listContainers(options: ListOptions & { label?: string } = {}): AsyncIterable<ContainerSummary> {
    return this.#transport.list("/v1/containers", options, { label: options.label });
  }

  /** Adds or rotates a secret that all containers share. */
  setSecret(name: string, secret: Secret, options?: PutOptions): Promise<SecretInfo> {
    return this.#transport.call("PUT", route`/v1/secrets/${name}`, { ...options, body: secret });
  }

  deleteSecret(name: string, options?: ChangeOptions): Promise<void> {
    return this.#transport.call("DELETE", route`/v1/secrets/${name}`, { ...options });
  }

  listSecrets(options: ListOptions = {}): AsyncIterable<SecretInfo> {
    return this.#transport.list("/v1/secrets", options);
  }

  /** Uploads a handler, or a new version of one. It keeps its grants, and `exclusive` if not given. */
  putHandler(
    name: string,
    wasm: Uint8Array | ArrayBuffer,
    options?: Exclusivity & PutOptions,
  ): Promise<HandlerInfo> {
    return this.#transport.call("PUT", route`/v1/handlers/${name}`, {
      ...options,
      query: { exclusive: options?.exclusive },
      body: wasm instanceof ArrayBuffer ? new Uint8Array(wasm) : wasm,
    });
  }

  setGrants<const Names extends readonly string[]>(
    name: string,
    grants: Grants<Names>,
    options?: ChangeOptions,
  ): Promise<HandlerInfo> {
    const path = route`/v1/handlers/${name}/grants`;
    return this.#transport.call("PUT", path, { ...options, body: grants });
  }

  getHandler(name: string, options?: CallOptions): Promise<HandlerInfo> {
    return this.#transport.call("GET", route`/v1/handlers/${name}`, { ...options });
  }

  /** Fails with `conflict` while a policy or a grant names it. */
  deleteHandler(name: string, options?: ChangeOptions): Promise<void> {
    return this.#transport.call("DELETE", route`/v1/handlers/${name}`, { ...options });
  }

  listHandlers(options: ListOptions = {}): AsyncIterable<HandlerInfo> {
    return this.#transport.list("/v1/handlers", options);
  }

  async createToken(
    name: string,
    scope: Scope,
    options: TokenOptions & CallOptions = {},
  ): Promise<NewToken> {
    const { signal, container, tenant } = options;
    const call = { signal, body: { name, scope, container, tenant } };
    return conceal(await this.#transport.call<NewToken>("POST", "/v1/tokens", call), "token");
  }

  deleteToken(name: string, options?: CallOptions): Promise<void> {
    return this.#transport.call("DELETE", route`/v1/tokens/${name}`, { ...options });
  }

  listTokens(options: ListOptions = {}): AsyncIterable<TokenInfo> {
    return this.#transport.list("/v1/tokens", options);
  }

  /** Who the host takes this client for. */
  caller(options?: CallOptions): Promise<Caller> {
    return this.#transport.call("GET", "/v1/caller", { ...options });
  }

  /** A link that signs a browser in to the console once. The scope is `admin` by default. */
  async createConsoleLink(
    options: CallOptions & { scope?: ConsoleScope | undefined } = {},
  ): Promise<ConsoleLink> {
    const call = { signal: options.signal, body: { scope: options.scope } };
    return conceal(
      await this.#transport.call<ConsoleLink>("POST", "/v1/console/links", call),
      "url",
    );
  }

  /**
   * Runs a job unless its ID has run, and waits for the result however long that takes: `timeoutMs`
   * does not bound the wait, and `signal` ends it without stopping the job. It is safe to repeat.
   * A job that failed is no error: look at `status`.
   */
  runJob<
    Name extends HandlerName,
    const GuardNames extends readonly string[],
    const HostNames extends NamesByHost,
  >(
    manifest: JobManifest<Name, GuardNames, HostNames>,
    options: RunJobOptions = {},
  ): Promise<JobResult> {
    const { signal, tenant, engine, inputs } = options;
    // The host has a working directory of its own.
    const query = { tenant, engine, inputs: inputs === undefined ? undefined : resolve(inputs) };
    return this.#transport.call("POST", "/v1/jobs", {
      signal,
      query,
      body: manifest,
      patient: true,
    });
  }

  /** By its `request_id`. This does not wait: the `status` may be `running`. */
  getJob(id: string, { signal, tenant }: JobOptions = {}): Promise<JobResult> {
    return this.#transport.call("GET", route`/v1/jobs/${id}`, { signal, query: { tenant } });
  }

  /** Fails with `conflict` while the job runs. */
  getJobLog(id: string, { signal, tenant }: JobOptions = {}): Promise<JobLog> {
    return this.#transport.call("GET", route`/v1/jobs/${id}/log`, { signal, query: { tenant } });
  }

  /** Oldest first. */
  listApprovals(options: ApprovalListOptions = {}): AsyncIterable<Approval> {
    const { state, container } = options;
    return this.#transport.list("/v1/approvals", options, { state, container });
  }

  getApproval(id: string, options?: CallOptions): Promise<Approval> {
    return this.#transport.call("GET", route`/v1/approvals/${id}`, { ...options });
  }

  /** Lets the request go, once. */
  grantApproval(id: string, options?: DecisionOptions): Promise<Approval> {
    return this.#decide(id, "grant", options);
  }

  /** Refuses the request, and the same one again until the approval expires. */
  denyApproval(id: string, options?: DecisionOptions): Promise<Approval> {
    return this.#decide(id, "deny", options);
  }

  /** Withdraws an approval that is not spent, or a denial. The same request then asks anew. */
  revokeApproval(id: string, options?: DecisionOptions): Promise<Approval> {
    return this.#decide(id, "revoke", options);
  }

  /** The entries of all containers and the `admin` entries so far, oldest first. */
  activity(
    options: ActivityOptions & RangeOptions & Pick<ListOptions, "pageSize"> = {},
  ): AsyncIterable<Entry> {
    const query = { ...historyQuery(options), container: options.container };
    return this.#transport.list("/v1/activity", options, query);
  }

  /**
   * The same, and then each entry as it comes. This ends with the host or the token. To go on from
   * there, or after an error, give the last `sequence` as `after`.
   */
  followActivity(options: ActivityOptions = {}): AsyncIterable<ActivityEvent> {
    const query = { ...historyQuery(options), container: options.container };
    return this.#transport.follow("/v1/activity", query, options.signal, readActivity);
  }

  /**
   * The audit log, `after` a sequence. Lines are text, since their hashes are of their bytes.
   * Sequences have holes where lines were evicted.
   */
  auditLines(options: ListOptions<number> = {}): AsyncIterable<string> {
    return this.#transport.list("/v1/audit", options);
  }

  /** The newest line. Kept elsewhere, it shows later whether the log has been cut or rewritten. */
  async auditHead(options?: CallOptions): Promise<AuditLink> {
    const call = { ...options, query: { limit: 1 } };
    return (await this.#transport.call<{ head: AuditLink }>("GET", "/v1/audit", call)).head;
  }

  #decide(id: string, decision: string, options: DecisionOptions = {}): Promise<Approval> {
    const call = { signal: options.signal, body: { decision, digest: options.digest } };
    return this.#transport.call("POST", route`/v1/approvals/${id}`, call);
  }
}
