import { conceal } from "./conceal.js";
import { historyQuery, readEntry } from "./entries.js";
import type {
  Action,
  Entry,
  HistoryOptions,
  Notes,
  Outcome,
  Overview,
  RangeOptions,
  TrustedEvent,
  Verdict,
} from "./history.js";
import type {
  ByHost,
  Exclusivity,
  Guards,
  HandlerName,
  ListChange,
  NamesByHost,
  Narrowing,
  ParamsAnd,
  Pattern,
} from "./policy.js";
import type {
  AllowanceOptions,
  ContainerInfo,
  ContainerSpec,
  ContainerSummary,
  Explanation,
  PolicyState,
  Secret,
  SecretInfo,
} from "./resources.js";
import { route } from "./transport.js";
import type {
  CallOptions,
  ChangeOptions,
  ListOptions,
  PutOptions,
  Transport,
} from "./transport.js";

/**
 * One container of a host. A change holds for the next request on every connection once its promise
 * resolves. Each `set` makes a runtime override, and its `reset` brings back what was configured.
 */
export class Container {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(
    transport: Transport,
    readonly id: string,
  ) {
    this.#transport = transport;
    this.#path = route`/v1/containers/${id}`;
  }

  /** Registers it. Repeating this keeps the CA, the overrides and whatever `spec` leaves out. */
  async put<
    Name extends HandlerName,
    const GuardNames extends readonly string[],
    const HostNames extends NamesByHost,
  >(
    spec: ContainerSpec<Name, GuardNames, HostNames> = {},
    options?: PutOptions,
  ): Promise<ContainerInfo> {
    return conceal(await this.#call<ContainerInfo>("PUT", "", options, spec), "proxyUrl");
  }

  async get(options?: CallOptions): Promise<ContainerInfo> {
    return conceal(await this.#call<ContainerInfo>("GET", "", options), "proxyUrl");
  }

  delete(options?: ChangeOptions): Promise<void> {
    return this.#call("DELETE", "", options);
  }

  /**
   * Ends all of its traffic, and denies every request and action with `locked-down` until `unlock`.
   * The policy and the `etag` stay as they are, and no change of policy lifts it.
   */
  lock(options?: CallOptions): Promise<ContainerSummary> {
    return this.#call("PUT", "/lockdown", options);
  }

  /** Lifts a lockdown. The policy applies again, as it was last set. */
  unlock(options?: CallOptions): Promise<ContainerSummary> {
    return this.#call("DELETE", "/lockdown", options);
  }

  /** Which rules and handlers a request would meet, and why. It runs no handler. */
  explain(url: string | URL, options?: CallOptions & { method?: string }): Promise<Explanation> {
    const query = { url: String(url), method: options?.method };
    return this.#transport.call("GET", `${this.#path}/explain`, { ...options, query });
  }

  /** Sets the catch-all handler. */
  setOutboundHandler<Name extends HandlerName>(
    handler: Name,
    ...[params, options]: ParamsAnd<Name, Narrowing & Exclusivity & ChangeOptions>
  ): Promise<PolicyState> {
    const { ifMatch, signal, ...rest } = options ?? {};
    const binding = { ...rest, handler, params };
    return this.#call("PUT", "/outbound-handler", { ifMatch, signal }, binding);
  }

  resetOutboundHandler(options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("DELETE", "/outbound-handler", options);
  }

  /** Sets the runtime rule for one pattern, and keeps the others. */
  setOutboundByHost<Name extends HandlerName>(
    pattern: Pattern,
    handler: Name,
    ...[params, options]: ParamsAnd<Name, Narrowing & ChangeOptions>
  ): Promise<PolicyState> {
    const { ifMatch, signal, ...rest } = options ?? {};
    const rules = { [pattern]: { ...rest, handler, params } };
    return this.#call("PATCH", "/outbound-by-host", { ifMatch, signal }, rules);
  }

  /** Removes the runtime rule for one pattern. A configured one applies again. */
  removeOutboundByHost(pattern: Pattern, options?: ChangeOptions): Promise<PolicyState> {
    return this.updateOutboundByHosts({ [pattern]: null }, options);
  }

  /** Replaces all runtime rules by host. A name alone stands for a binding with no params. */
  setOutboundByHosts<const Names extends NamesByHost>(
    rules: ByHost<Names, string>,
    options?: ChangeOptions,
  ): Promise<PolicyState> {
    return this.#call("PUT", "/outbound-by-host", options, expandNames(rules));
  }

  /** Changes several runtime rules by host at once. `null` removes one. */
  updateOutboundByHosts<const Names extends NamesByHost>(
    rules: ByHost<Names, string | null>,
    options?: ChangeOptions,
  ): Promise<PolicyState> {
    return this.#call("PATCH", "/outbound-by-host", options, expandNames(rules));
  }

  resetOutboundByHosts(options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("DELETE", "/outbound-by-host", options);
  }

  /** Denies every host outside `patterns`, so `[]` denies all. */
  setAllowedHosts(patterns: readonly Pattern[], options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("PUT", "/allowed-hosts", options, patterns);
  }

  /** Adds to the allowed hosts. If there is no list this makes one, which denies all others. */
  allowHost(pattern: Pattern, options?: ChangeOptions): Promise<PolicyState> {
    return this.updateAllowedHosts({ add: [pattern] }, options);
  }

  removeAllowedHost(pattern: Pattern, options?: ChangeOptions): Promise<PolicyState> {
    return this.updateAllowedHosts({ remove: [pattern] }, options);
  }

  updateAllowedHosts(change: ListChange, options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("PATCH", "/allowed-hosts", options, change);
  }

  resetAllowedHosts(options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("DELETE", "/allowed-hosts", options);
  }

  /** Lets it reach a host past `allowedHosts` and `allowHosts`. Denied hosts are a `conflict`. */
  setAllowance(pattern: Pattern, options?: AllowanceOptions & ChangeOptions): Promise<PolicyState> {
    const { ifMatch, signal, forSeconds } = options ?? {};
    return this.#call("PUT", route`/allowances/${pattern}`, { ifMatch, signal }, { forSeconds });
  }

  deleteAllowance(pattern: Pattern, options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("DELETE", route`/allowances/${pattern}`, options);
  }

  /** Takes the place of the configured list. */
  setDeniedHosts(patterns: readonly Pattern[], options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("PUT", "/denied-hosts", options, patterns);
  }

  denyHost(pattern: Pattern, options?: ChangeOptions): Promise<PolicyState> {
    return this.updateDeniedHosts({ add: [pattern] }, options);
  }

  removeDeniedHost(pattern: Pattern, options?: ChangeOptions): Promise<PolicyState> {
    return this.updateDeniedHosts({ remove: [pattern] }, options);
  }

  updateDeniedHosts(change: ListChange, options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("PATCH", "/denied-hosts", options, change);
  }

  resetDeniedHosts(options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("DELETE", "/denied-hosts", options);
  }

  /** Takes the place of the configured guards. Every request meets them, in order. */
  setGuards<const Names extends readonly string[]>(
    guards: Guards<Names>,
    options?: ChangeOptions,
  ): Promise<PolicyState> {
    return this.#call("PUT", "/guards", options, guards);
  }

  resetGuards(options?: ChangeOptions): Promise<PolicyState> {
    return this.#call("DELETE", "/guards", options);
  }

  /** Adds or rotates a secret of its own, which wins over a shared one of the same name. */
  setSecret(name: string, secret: Secret, options?: ChangeOptions): Promise<SecretInfo> {
    return this.#call("PUT", route`/secrets/${name}`, options, secret);
  }

  deleteSecret(name: string, options?: ChangeOptions): Promise<void> {
    return this.#call("DELETE", route`/secrets/${name}`, options);
  }

  /** Its history so far, oldest first. */
  history(
    options: HistoryOptions & RangeOptions & Pick<ListOptions, "pageSize"> = {},
  ): AsyncIterable<Entry> {
    return this.#transport.list(`${this.#path}/history`, options, historyQuery(options));
  }

  /**
   * Its history so far, and then each entry as it comes. This ends with the container, the host or
   * the token. To go on from there, or after an error, give the last `position` as `after`.
   */
  followHistory(options: HistoryOptions = {}): AsyncIterable<Entry> {
    const path = `${this.#path}/history`;
    return this.#transport.follow(path, historyQuery(options), options.signal, readEntry);
  }

  /** Sums up its history: milestones, taint, budgets and traffic. */
  overview(options?: CallOptions): Promise<Overview> {
    return this.#call("GET", "/overview", options);
  }

  /** Why a recent request was refused, and what its handlers logged, by the `id` of its entry. */
  getNotes(id: string, options?: CallOptions): Promise<Notes> {
    return this.#call("GET", route`/notes/${id}`, options);
  }

  /** Adds a fact to its history. It meets no guard. */
  recordEvent(event: TrustedEvent, options?: CallOptions): Promise<{ id: string }> {
    return this.#call("POST", "/events", options, event);
  }

  /** Takes an action through the guards. A denial is no error: look at `allowed`. */
  askAction(action: Action, options?: CallOptions): Promise<Verdict> {
    return this.#call("POST", "/actions", options, action);
  }

  /** Settles an action that was allowed, or an event that is pending. */
  reportOutcome(id: string, state: Outcome, options?: CallOptions): Promise<void> {
    return this.#call("PUT", route`/outcomes/${id}`, options, { state });
  }

  #call<T>(method: string, path: string, options?: PutOptions, body?: unknown): Promise<T> {
    return this.#transport.call(method, this.#path + path, { ...options, body });
  }
}

function expandNames(rules: object): object {
  // Whatever is not a plain table goes as it is, to be refused.
  if (Object.prototype.toString.call(rules) !== "[object Object]") return rules;
  return Object.fromEntries(
    Object.entries(rules).map(([pattern, rule]: [string, unknown]) => [
      pattern,
      typeof rule === "string" ? { handler: rule } : rule,
    ]),
  );
}
