// Helpers for writing a Berth plugin in JavaScript or TypeScript. The contract is the modules `berth:plugin/...`.

export * as clock from "berth:plugin/clock@0.1.0";
export * as random from "berth:plugin/random@0.1.0";

export { PluginError, exported } from "./errors.js";
export { Field, Fields } from "./fields.js";
export { log, secret, setting, urlSetting } from "./host.js";
export * as http from "./http.js";
export { describe } from "./manifest.js";
export * as memo from "./memo.js";
export { quote } from "./wording.js";
