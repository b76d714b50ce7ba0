// Operation plugins: what the `type` of an op means. `wit/operation.wit` has each call's promises.

/** @import { Op } from "berth:plugin/ops@0.1.0" */

export { ContainerSpec } from "berth:plugin/ops@0.1.0";

/** @type {(op: Op) => Record<string, any>} The job's `global`, parsed. */
export const globalValue = (op) => JSON.parse(op.global());
