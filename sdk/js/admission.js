// Admission plugins: the operator's rules for which jobs a node takes. `wit/admission.wit` has the call's promises.

/** @import { Decision } from "berth:plugin/admission@0.1.0" */

/**
 * A job that the node has been given.
 * @typedef {object} Job
 * @property {string} ownerKind `operator`, `user` or `stranger`.
 * @property {string | undefined} ownerName A user's name or a stranger's address.
 * @property {string} origin The door that it came through, such as `api` or `market`.
 * @property {number | undefined} pricePerHour What a market pays for an hour, in the currency that `json` names.
 * @property {string[]} images Every image that its ops have declared, as the job wrote them.
 * @property {any} json All of the job, with each op's needs.
 */

/** @type {(text: string) => Job} Reads what the host gives to `admit`. */
export function parseJob(text) {
  const json = JSON.parse(text);
  return {
    ownerKind: json.owner.kind,
    ownerName: json.owner.name ?? undefined,
    origin: json.origin,
    pricePerHour: json.price?.["per-hour"],
    images: json.ops.flatMap((/** @type {{ images?: string[] }} */ op) => op.images ?? []),
    json,
  };
}

/** @type {() => Decision} */
export const allow = () => ({ tag: "allow" });

/** @type {(reason: string) => Decision} The job's owner reads the reason, so say what to change, and name no secret. */
export const refuse = (reason) => ({ tag: "refuse", val: reason });
