// How `berth plugin build` bundles a plugin with the SDK and its dependencies. It and `bundler/` run on Node.js.

import { readFileSync } from "node:fs";

import { checkedModules } from "./bundler/modules.js";
import { embeddedPlaces } from "./bundler/places.js";

// The build writes this from the WIT, so a new function of the contract needs no change in the SDK.
const world = JSON.parse(readFileSync("build/signatures.json", "utf8"));

export default {
  external: [/^wasi:/],
  resolve: { mainFields: ["browser", "module", "main"] },
  plugins: [checkedModules(world), embeddedPlaces()],
  // The engine has bigint and async functions. jco would rewrite them for an older one, with a warning for each bigint.
  transform: { target: "es2022" },
  output: { sourcemap: "hidden" },
};
