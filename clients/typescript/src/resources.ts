// The resources of the API in docs/reference/api.md. Times are in RFC 3339.

import type * as api from "./generated.js";
import type { Input } from "./input.js";
import type { CatchAll, Grants, Guard, NamesByHost, Policy } from "./policy.js";

export type {
  Allowance,
  Caller,
  ConsoleLink,
  ContainerSummary,
  Health,
  HostInfo,
  IdentityKeys,
  IdentityProvider,
  NewToken,
  Scope,
  TokenInfo,
} from "./generated.js";

export interface ContainerSpec<
  Name extends string = string,
  GuardNames extends readonly string[] = string[],
  HostNames extends NamesByHost = NamesByHost,
> extends Omit<api.ContainerSpec, "policy" | "secrets"> {
  /** A container without a policy uses the server's `[policy]`. */
  policy?: Policy<Name, GuardNames, HostNames>;
  /** These are added to the container's existing secrets. */
  secrets?: Record<string, Secret>;
}

export interface AllowanceOptions {
  /** If omitted, the allowance is permanent. */
  forSeconds?: number | undefined;
  /** Also overrides the same pattern in `deniedHosts`, while the allowance lasts. */
  overrideDenied?: boolean | undefined;
}

/** Makes a secret supply OAuth access tokens. The secret's value, if any, is the client secret. */
export type OAuth = Input<api.OAuth>;

export type Secret = SecretTerms &
  ({ value: string; oauth?: OAuth } | { value?: string; oauth: OAuth });

export interface SecretTerms extends Input<Omit<api.Secret, "value" | "oauth" | "expiresAt">> {
  expiresAt?: string | Date;
}

export interface TokenOptions {
  /** Limits an `attach` or `events` token to this container, and deletes it with the container. */
  container?: string | undefined;
  /** The tenant whose jobs and inputs a `jobs` token can access. */
  tenant?: string | undefined;
}

export type ConsoleScope = Extract<api.Scope, "admin" | "approver" | "read">;

// These responses contain bindings, grants or OAuth settings. Those fields have the types that the
// client's methods accept, so that a value can be passed in either direction.

export interface Rule extends Omit<api.Rule, "binding"> {
  binding: Guard & CatchAll;
}

export interface PolicyState extends Omit<api.PolicyState, "rules"> {
  /** The rules that apply, in order of precedence. */
  rules: Rule[];
}

export interface ContainerInfo
  extends Omit<api.ContainerInfo, "rules" | "secrets">, Pick<PolicyState, "rules"> {
  secrets: SecretInfo[];
}

export interface Step extends Omit<api.Step, "binding"> {
  binding: (Guard & CatchAll) | null;
}

export interface Explanation extends Omit<api.Explanation, "steps"> {
  steps: Step[];
}

export interface SecretInfo extends Omit<api.SecretInfo, "oauth"> {
  oauth: OAuth | null;
}

export interface HandlerInfo extends Omit<api.HandlerInfo, "grants"> {
  grants: Grants;
}
