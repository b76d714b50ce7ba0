// Settings, secrets and the log.

import { write } from "berth:plugin/log@0.1.0";
import { get as getSecret } from "berth:plugin/secrets@0.1.0";
import { get as getSetting } from "berth:plugin/settings@0.1.0";

import { PluginError, fromHost } from "./errors.js";

/**
 * The operator's value for a setting that the manifest declares.
 * @param {string} name
 * @returns {unknown}
 */
export function setting(name) {
  const json = getSetting(name);
  return json === undefined ? undefined : JSON.parse(json);
}

/** @type {(name: string, fallback: string) => string} The URL in a setting, with no slash at its end. */
export function urlSetting(name, fallback) {
  const value = setting(name);
  return (typeof value === "string" ? value : fallback).replace(/\/+$/, "");
}

/**
 * A granted secret, without the white space around it.
 * Fails with `denied` or, if it is not set, with `unauthorized`.
 * @param {string} name
 * @returns {string}
 */
export function secret(name) {
  const value = fromHost(() => getSecret(name));
  if (value !== undefined) return value.trim();
  throw new PluginError("unauthorized", `the secret ${name} is not set`, { help: `run \`berth secret set ${name}\`` });
}

/**
 * For the operator's `--verbose`, and for a case that fails. `console.log` goes there too.
 * @param {unknown} message
 * @param {"debug" | "info" | "warn" | "error"} [level]
 */
export function log(message, level = "info") {
  write(level, String(message));
}
