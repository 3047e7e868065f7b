// What the routes of docs/api.md take and return. Times are in RFC 3339.

import type { CatchAll, Grants, Guard, NamesByHost, Pattern, Policy } from "./policy.js";

export interface ContainerSpec<
  Name extends string = string,
  GuardNames extends readonly string[] = string[],
  HostNames extends NamesByHost = NamesByHost,
> {
  /** A container without one follows the host's `[policy]`. */
  policy?: Policy<Name, GuardNames, HostNames>;
  /** These add to the secrets that it has. */
  secrets?: Record<string, Secret>;
  labels?: Record<string, string>;
}

export interface ContainerSummary {
  id: string;
  labels: Record<string, string>;
  createdAt: string;
  attached: boolean;
  /** Whether it is locked down. */
  locked: boolean;
  /** Whether all its requests are denied, as a change to it could not be stored. */
  blocked: boolean;
  /** In a fleet, the name of the host that has it, if one has. */
  host: string | null;
  etag: string;
}

export interface ContainerInfo extends ContainerSummary, PolicyState {
  /** The authority that the workload must trust. */
  caPem: string;
  /** Holds a credential. Null without `--proxy-listen`, and for tokens other than `admin`. */
  proxyUrl: string | null;
  /** The placeholders, for the workload's environment. */
  env: Record<string, string>;
  secrets: SecretInfo[];
}

export interface PolicyState {
  etag: string;
  enableInternet: boolean;
  /** Null if there is no list. */
  allowedHosts: Pattern[] | null;
  allowances: Allowance[];
  deniedHosts: Pattern[];
  tunnels: Pattern[];
  peers: Pattern[];
  /** What still applies, in the order of choice. */
  rules: Rule[];
}

/** Lets a container reach a host, whichever kind of allow-list is in the way. */
export interface Allowance {
  pattern: Pattern;
  /** Null if it is for good. */
  expiresAt: string | null;
}

export interface AllowanceOptions {
  /** Without it, for good. */
  forSeconds?: number | undefined;
}

export interface Rule {
  role: "guard" | "byHost" | "catchAll";
  tier: "runtime" | "configured";
  /** Null but for rules by host. */
  pattern: Pattern | null;
  binding: Guard & CatchAll;
}

export interface Explanation {
  outcome: "denied" | "forwarded" | "handled";
  steps: Step[];
}

export interface Step {
  stage: string;
  binding: (Guard & CatchAll) | null;
  reason: string;
}

/** Makes a secret stand for access tokens. Its value, if it has one, is the client secret. */
export interface OAuth {
  tokenUrl: string;
  grant?: "client-credentials" | "token-exchange";
  clientId?: string | null;
  clientAuth?: "basic" | "post";
  scopes?: readonly string[];
  /** Further fields of the token request, such as `audience`. */
  params?: Record<string, string>;
  /** The `aud` of the container's identity token; by default `tokenUrl`. */
  identityAudience?: string | null;
}

export type Secret = SecretTerms &
  ({ value: string; oauth?: OAuth } | { value?: string; oauth: OAuth });

export interface SecretTerms {
  /** Where the value may be sent. */
  hosts: readonly Pattern[];
  /** Whether the container's `env` holds a stand-in under the secret's name. */
  placeholder?: boolean;
  /** Further headers in which the stand-in is swapped. */
  headers?: readonly string[];
  /** Query keys in which the stand-in is swapped. */
  queryKeys?: readonly string[];
  /** Whether the value may travel without TLS. */
  allowPlaintext?: boolean;
  /** Whether the workload may send credentials of its own to the hosts. */
  otherCredentials?: boolean;
  expiresAt?: string | Date;
}

export interface SecretInfo {
  name: string;
  source: "api" | "configuration";
  oauth: OAuth | null;
  hosts: Pattern[];
  placeholder: boolean;
  headers: string[];
  queryKeys: string[];
  allowPlaintext: boolean;
  otherCredentials: boolean;
  expiresAt: string | null;
  etag: string;
}

export interface HandlerInfo {
  name: string;
  /** The SHA-256 of its file. */
  version: string;
  source: "stock" | "configuration" | "api";
  exclusive: boolean;
  grants: Grants;
  etag: string;
}

export type Scope = "admin" | "read" | "attach" | "approver" | "events" | "jobs";

export interface TokenOptions {
  /** Makes an `attach` or `events` token good for this container alone, and end with it. */
  container?: string | undefined;
  /** Whose jobs and inputs a `jobs` token is for. */
  tenant?: string | undefined;
}

export interface TokenInfo {
  name: string;
  scope: Scope;
  /** Null if it is not bound to one. */
  container: string | null;
  /** Null but for a `jobs` token. */
  tenant: string | null;
  createdAt: string;
}

export interface NewToken extends TokenInfo {
  /** No later call returns it. */
  token: string;
}

export interface Caller {
  /** As the history shows it: `token:NAME`, or `local` for the control socket. */
  name: string;
  scope: Scope;
  /** Null but for a `jobs` token. */
  tenant: string | null;
}

export type ConsoleScope = "admin" | "approver" | "read";

export interface ConsoleLink {
  /** Holds a credential. It signs in once. */
  url: string;
  expiresAt: string;
}

/** A member of a fleet. */
export interface HostInfo {
  /** A new one each time that the host joins. */
  id: string;
  name: string;
  version: string;
  /** How many it owns. */
  containers: number;
  /** How long its lease still lasts. At 0, another host is about to take it away. */
  leaseMs: number;
}

export interface Health {
  status: string;
  version: string;
}

/** A JSON Web Key Set. */
export interface IdentityKeys {
  keys: Record<string, string>[];
}

/** The document of OpenID Connect Discovery. */
export interface IdentityProvider {
  issuer: string;
  jwks_uri: string;
  response_types_supported: string[];
  subject_types_supported: string[];
  id_token_signing_alg_values_supported: string[];
}
