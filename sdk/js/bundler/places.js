// Ends the bundle with a table of where its lines came from, since the engine reads no source map.

import { SourceMap } from "node:module";
import { dirname, relative, resolve } from "node:path";

/** @import { Line } from "../crashes.js" */

/**
 * @param {string} text One line of the bundle.
 * @param {number} index
 * @param {SourceMap} map
 * @returns {Line}
 */
function describeLine(text, index, map) {
  /** @type {Line["places"]} */
  const places = [];
  for (const word of text.matchAll(/[\w$]+/g)) {
    const entry = map.findEntry(index, word.index);
    if (!("generatedLine" in entry)) continue;
    const { generatedLine, originalSource, originalLine } = entry;
    if (generatedLine !== index || /^sdk\/js\/|checked:/.test(originalSource)) continue;
    const place = `${originalSource}:${originalLine + 1}`;
    if (places.at(-1)?.[1] !== place) places.push([word.index, place]);
  }
  // Only the author's own text is searched for a function, and a package's may be large.
  const isOwn = places.some(([, place]) => !place.includes("node_modules/"));
  return { text: isOwn ? text : "", places };
}

/**
 * jco rewrites some regular expressions in place and gives no source map, which would lose all places of their files.
 * @param {any} plugin
 * @returns {any} The bundler's plugin, which now says that it moves no code.
 */
function keepingPlaces(plugin) {
  if (Array.isArray(plugin)) return plugin.map(keepingPlaces);
  if (!plugin?.name?.startsWith("jco-") || typeof plugin.transform !== "function") return plugin;
  return {
    ...plugin,
    /** @param {unknown[]} args */
    transform(...args) {
      const result = plugin.transform.apply(this, args);
      return typeof result === "string" ? { code: result, map: null } : result;
    },
  };
}

/** @returns {import("rolldown").Plugin} */
export function embeddedPlaces() {
  return {
    name: "berth-embedded-places",
    options: (options) => ({ ...options, plugins: keepingPlaces(options.plugins) }),
    // Paths are relative to the plugin's folder, so that the component names no folder of its author's machine.
    outputOptions: (options) => ({
      ...options,
      sourcemapPathTransform: (source, mapPath) => relative(".", resolve(dirname(mapPath), source)),
    }),
    generateBundle(_options, bundle) {
      for (const [name, file] of Object.entries(bundle)) {
        if (file.type === "chunk" && file.map) {
          const map = new SourceMap(JSON.parse(file.map.toString()));
          const lines = file.code.split("\n").map((text, index) => describeLine(text, index, map));
          // A function is hoisted, so the table is there while the plugin's top level runs.
          file.code += `\nfunction berthBundleLines() { return ${JSON.stringify(JSON.stringify(lines))}; }\n`;
        } else if (name.endsWith(".map")) {
          delete bundle[name];
        }
      }
    },
  };
}
