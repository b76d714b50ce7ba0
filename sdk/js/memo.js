// A little memory that outlasts a call, for such things as tokens. Any entry may vanish early.

import { set as setInHost } from "berth:plugin/memo@0.1.0";

export { get } from "berth:plugin/memo@0.1.0";

/**
 * @param {string} key
 * @param {string} value One of more than 16 KiB is not kept.
 * @param {number | bigint} lifetimeMs 0 removes the entry.
 */
export function set(key, value, lifetimeMs) {
  // The boundary takes a number where the contract's types say bigint.
  setInHost(key, value, /** @type {bigint} */ (lifetimeMs));
}
