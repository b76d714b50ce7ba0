// Helpers for writing a Berth plugin in JavaScript. The contract itself is the modules `berth:plugin/...`.

export { PluginError, exported } from "./errors.js";
export { Fields } from "./fields.js";
export { log, secret, setting } from "./host.js";
export * as http from "./http.js";
export { describe } from "./manifest.js";
