// The vocabulary of policy, as in docs/configuration.md. The type parameters are handlers' names,
// inferred at each call, so that every binding's params are checked against its own handler.

/** `example.com`, `*.example.com`, `*`, an address or a block, each with an optional port. */
export type Pattern = string;

/** The params of each handler. Declare more members to have your own handlers checked too. */
export interface HandlerParams {
  allowHosts: { allowedHostnames: readonly Pattern[] };
  noHttp: Record<string, never>;
  readOnly: Record<string, never>;
  injectSecret: { secret: string } & (
    | Only<{ header?: string; prefix?: string }>
    | Only<{ basicUser: string }>
    | Only<{ query: string }>
    | Only<{ sigv4: { accessKeyId?: string; region?: string; service?: string } }>
  );
  respond: { status?: number; headers?: Record<string, string>; body?: string };
  taint: {
    /** What counts as a sensitive read. */
    sources: Filters;
    /** What may always go on. */
    except?: Filters;
    vouched?: Vouched;
  } & (
    | ({ then?: "deny" | "reads" } & Partial<Record<keyof ApprovalTimes, never>>)
    | ({ then: "approval" } & ApprovalTimes)
  );
  rateLimit: {
    limit: number;
    /** Without one, the container's whole life. */
    windowSeconds?: number;
    methods?: readonly string[];
    count?: "attempts" | "successes";
  } & ({ sum?: "bytes"; name?: never } | { sum: Field; name?: string });
  requireApproval: { reason?: string; reads?: boolean } & ApprovalTimes;
  requireCheck: {
    publishes: Filters;
    checks?: Filters;
    /** Of the event that reports a check; `check` by default. */
    name?: string;
    subject?: Field;
    /** Where a check has the subject, if not in the same place. */
    checkSubject?: Field;
    passes?: { field: Field; equals: string };
    maxAgeSeconds?: number;
  };
  gitScope: { repositories?: readonly string[]; push?: readonly string[]; delete?: boolean };
  mcpTools: { allow?: readonly string[]; deny?: readonly string[] };
  kv: Storage;
  objects: Storage;
}

interface Storage {
  maxBytes?: number;
  maxValueBytes?: number;
  readOnly?: boolean;
}

/** Where a value is in a request or a response. */
export type Field = `path:${number}` | `query:${string}` | `header:${string}` | `json:${string}`;

export interface ApprovalTimes {
  /** How long a request waits for a decision. By default it does not, and is to be sent again. */
  waitSeconds?: number;
  /** 900 by default. */
  validSeconds?: number;
}

export interface Vouched {
  event?: string;
  services?: readonly Pattern[];
  fields?: readonly string[];
  exceptMethods?: readonly string[];
  requireDestination?: boolean;
}

/** One way of sending a secret, without the keys of the others. */
type Only<Way> = Way &
  Partial<Record<Exclude<"header" | "prefix" | "basicUser" | "query" | "sigv4", keyof Way>, never>>;

/** Any name, with the known ones offered for completion. */
export type HandlerName = keyof HandlerParams | (string & {});

export type Params<Name> = Name extends keyof HandlerParams ? HandlerParams[Name] : object;

/** `Then` if the handler can do without params, and otherwise `Else`. */
export type IfParamsOptional<Name, Then, Else> =
  Record<never, never> extends Params<Name> ? Then : Else;

/** The arguments that follow a handler's name. */
export type ParamsAnd<Name, Options> = IfParamsOptional<
  Name,
  [params?: Params<Name> | undefined, options?: Options],
  [params: Params<Name>, options?: Options]
>;

/** Matches a request that is in each of the lists given. */
export interface Filter {
  hosts?: readonly Pattern[];
  methods?: readonly string[];
  paths?: readonly string[];
  /** Names such as `fs:read`, or `fs:*`. A filter with these matches no request over HTTP. */
  actions?: readonly string[];
}

/** Matches what any of them does. */
export type Filters = Filter | readonly Filter[];

/** Outside `match`, and inside `except`, a binding is as if absent. */
export interface Narrowing {
  match?: Filters | undefined;
  except?: Filters | undefined;
}

export interface Exclusivity {
  /** Whether a catch-all also beats rules by host. By default, as the handler is registered. */
  exclusive?: boolean | undefined;
}

/** One use of a handler. */
export type Binding<Name = string> = { handler: Name } & Narrowing &
  IfParamsOptional<Name, { params?: Params<Name> | undefined }, { params: Params<Name> }>;

export type CatchAll<Name = string> = Binding<Name> & Exclusivity;

export type Guard<Name = string> = Binding<Name> & {
  /** With `observe`, a denial is recorded and the request goes on. */
  mode?: "enforce" | "observe";
};

export type Guards<Names extends readonly string[] = string[]> = {
  readonly [Index in keyof Names]: Guard<Names[Index]>;
};

export type NamesByHost = Record<Pattern, string>;

/** A binding for each pattern, or whatever `Or` allows in its place. */
export type ByHost<Names extends NamesByHost = NamesByHost, Or = never> = {
  [Host in keyof Names]: Binding<Names[Host]> | Or;
};

export interface Policy<
  Name extends string = string,
  GuardNames extends readonly string[] = string[],
  HostNames extends NamesByHost = NamesByHost,
> {
  deniedHosts?: readonly Pattern[];
  /** Connections to these are passed on as they are, whatever they speak. */
  tunnels?: readonly Pattern[];
  /** TCP destinations on the container's own network, such as `db:5432`. They meet no handler. */
  peers?: readonly Pattern[];
  /** All else is denied, so `[]` denies all. */
  allowedHosts?: readonly Pattern[];
  guards?: Guards<GuardNames>;
  outboundByHost?: ByHost<HostNames>;
  outbound?: CatchAll<Name>;
  /** Whether to forward a request that meets no handler and no `allowedHosts`. */
  enableInternet?: boolean;
}

export interface ListChange {
  add?: readonly Pattern[];
  remove?: readonly Pattern[];
}

export interface Grants<Names extends readonly string[] = string[]> {
  /** Secrets that it may have the host inject. */
  secrets?: readonly string[];
  /** Secrets whose value it may read. */
  reveal?: readonly string[];
  /** Where its side requests may go. */
  fetch?: readonly Pattern[];
  /** Series of the history that it may tag requests with. */
  series?: readonly string[];
  /** Bindings that it may make the catch-all. */
  switchTo?: { readonly [Index in keyof Names]: CatchAll<Names[Index]> };
}
