/* oxlint-disable no-empty-file -- it holds only types */
// What the API answers, as far as the pages read it. Only the type check loads this file. Times are Unix ms.

/**
 * @typedef {{version: string, address: string, engine: {kind: string, address: string}, startedAt: number,
 *   draining: boolean, slots: number, running: number, queued: number, waiting: number, user: string,
 *   admin: boolean}} Status
 * @typedef {{memoryUsed: number, memoryTotal: number}} Memory
 * @typedef {Memory & {uuid: string, name: string, percent: number | null}} Gpu
 * @typedef {Memory & {time: number, cpuPercent: number, gpus: Gpu[]}} Sample
 * @typedef {{name: string, title: string, status: "ok" | "fail" | "skip" | "info", detail: string,
 *   fix: string | null}} Check
 * @typedef {{checkedAt: number, fitness: "fit" | "reduced" | "unfit", checks: Check[]}} Diagnosis
 */

/**
 * @typedef {{id: string, status: string, outcome: string | null, startTime: number, endTime: number | null,
 *   waitingFor?: string, errors?: string[], name: string, source: string, owner: string | null,
 *   isOperators: boolean}} Job
 * @typedef {{operationId: string, group: string, status: string, outcome: string | null, startTime: number | null,
 *   endTime: number | null, exitCode: number | null, results?: Record<string, unknown>,
 *   errors?: {event: string, message: string}[], warnings?: string[], diagnostics?: {state?: {OOMKilled?: boolean}},
 *   type: string | null, dependsOn: string[], progress: string | null}} Op
 * @typedef {{opID: string, port: number | string, url: string, status: string, reason?: string}} Endpoint
 * @typedef {{op: string | null, name: string, activity: string, doneBytes: number, totalBytes: number | null,
 *   bytesPerSecond: number | null, secondsLeft: number | null}} Transfer
 * @typedef {{op: string | null, phase: string, detail: string | null, start: number, end: number | null}} Span
 * @typedef {Job & {isDaemons: boolean, now: number, currentGroup: string | null, ops: Op[],
 *   endpoints: Endpoint[], transfers: Transfer[], timeline: Span[]}} Progress
 * @typedef {{operationId: string, log: string, type: string, timestamp: string}} Entry
 */

/**
 * @typedef {{severity: string, line: number | null, column: number | null, path: string | null, message: string,
 *   help: string | null}} Problem
 * @typedef {{valid: boolean, problems: Problem[], omitted: number}} Verdict
 */

/**
 * @typedef {{kind: string, name: string, asked: boolean, given: boolean}} Grant
 * @typedef {{name: string, state: string, reason: string | null, help: string | null, source: string,
 *   version: string | null, summary: string | null, types: {kind: string, name: string}[], grants: Grant[],
 *   calls: number, traps: number}} Plugin
 * @typedef {{name: string, type: string, files: number, bytes: number, lastUsed: number, public: boolean,
 *   inUse: boolean, required: boolean}} Resource
 * @typedef {{resources: Resource[], images: {name: string, bytes: number | null, lastUsed: number}[]}} Cache
 * @typedef {{name: string, bytes: number}} Removed
 * @typedef {{resources: Removed[], images: Removed[], freedBytes: number, networks: string[], jobs: string[]}} Pruned
 * @typedef {{name: string, profile: string, provider: string, state: string, attached: boolean, gpu: string,
 *   gpuCount: number, region: string | null, url: string | null, currency: string, hourlyRate: number, cost: number,
 *   createdAt: number, lastActivityAt: number, note: string | null}} Worker
 */

/**
 * @typedef {object} Page What the shell gives the page that it shows.
 * @property {HTMLElement} root
 * @property {AbortSignal} signal Fires when the page is left.
 */
