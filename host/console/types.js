// What the control API replies with, as far as the console reads it.

/**
 * @typedef {object} Entry
 * @property {number} position
 * @property {{position: number}} opened
 * @property {string} time
 * @property {string} container
 * @property {string} id
 * @property {string} kind
 * @property {string} state
 * @property {number} policy
 * @property {string} [decision]
 * @property {string} [method]
 * @property {string} [scheme]
 * @property {string} [host]
 * @property {number} [port]
 * @property {string} [path]
 * @property {string} [action]
 * @property {boolean} [hasQuery]
 * @property {string} [queryKeys]
 * @property {string} [headers]
 * @property {number} [bytes]
 * @property {string} [sentTo]
 * @property {number} [status]
 * @property {string} [code]
 * @property {Turn[]} [handlers]
 * @property {{series: string, key?: string, amount: number}[]} [tags]
 * @property {string} [approval]
 * @property {string} [source]
 * @property {string} [change]
 * @property {object} [attributes]
 * @property {{decided?: number, inViews?: number, stored?: number, ended?: number}} [micros]
 */

/** @typedef {{handler: string, version: string, rule?: string, micros?: number, observed?: string}} Turn */
/** @typedef {{message: string | null, log: {handler: string, level: string, line: string}[]}} Notes */
/** @typedef {{outcome: string, steps: {stage: string, reason: string}[]}} Explanation */

/** @typedef {{handler: string, params?: unknown, match?: unknown, except?: unknown, mode?: string, exclusive?: boolean}} Binding */
/** @typedef {{role: "guard" | "byHost" | "catchAll", tier: string, pattern: string | null, binding: Binding}} Rule */
/** @typedef {{id: string, labels: Record<string, string>, createdAt: string, attached: boolean, locked: boolean, blocked: boolean, etag: string}} Listed */

/**
 * @typedef {object} Policy
 * @property {boolean} enableInternet
 * @property {string[] | null} allowedHosts
 * @property {string[]} deniedHosts
 * @property {string[]} tunnels
 * @property {string[]} peers
 * @property {Rule[]} rules
 * @property {{pattern: string, expiresAt: string | null}[]} allowances
 */

/** @typedef {Listed & Policy} Container */

/** @typedef {{allowed: number, denied: number, failed: number}} Counts */
/** @typedef {{since: string | null, bucketSeconds: number, buckets: (Counts & {time: string})[], hosts: (Counts & {host: string})[]}} Traffic */
/** @typedef {{rule: string, cause: Entry | null, incomplete: boolean}} Taint */
/** @typedef {{rule: string, limit: number, spent: number | null, windowSeconds: number | null, sum: string | null}} Budget */
/** @typedef {{milestones: Entry[], taints: Taint[], budgets: Budget[], traffic: Traffic}} Overview */

/** @typedef {{name: string, version: string, source: string, exclusive: boolean, grants: Record<string, unknown>, etag: string}} Handler */

/**
 * @typedef {object} Approval
 * @property {string} id
 * @property {string} container
 * @property {string} state
 * @property {string} reason
 * @property {string} method
 * @property {string} url
 * @property {number} bodyLength
 * @property {string} bodyStart
 * @property {string} digest
 * @property {string} askedAt
 * @property {string} expiresAt
 * @property {string | null} approver
 */

/** @typedef {{name: string, scope: string}} Caller */

/**
 * @template T
 * @typedef {{items: T[], next: string | number | null, cursor?: string | number}} Page
 */

/**
 * What a page is given. `signal` is aborted when the page is left.
 * @typedef {{signal: AbortSignal, query: URLSearchParams, isAdmin: boolean}} Visit
 */

export {};
