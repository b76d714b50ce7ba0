// Puts the checks of `boundary.js` and `exports.js` between a plugin and the host, in modules that wrap both.

import { resolve } from "node:path";

import { camelCase, pascalCase } from "../names.js";

/** @import { Interface } from "../boundary.js" */

// By the bundler's convention, an id that starts with NUL is no file.
const PREFIX = "\0checked:";
const ENTRY = `${PREFIX}entry`;
const BOUNDARY = JSON.stringify(resolve("sdk/js/boundary.js"));
const EXPORTS = JSON.stringify(resolve("sdk/js/exports.js"));

/**
 * @param {Interface} imported
 * @returns {string} The module that a plugin gets in place of one of the host's.
 */
function importModule(imported) {
  const functions = imported.functions.filter(({ kind }) => kind === "function").map(({ name }) => camelCase(name));
  const names = [...functions, ...imported.resources.map(pascalCase)];
  // An interface that has only types is no module of the host's.
  if (names.length === 0) return "export {};";
  return [
    `import * as host from "${imported.id}";`,
    `import { checkImports } from ${BOUNDARY};`,
    `const checked = checkImports(${JSON.stringify(imported)}, host);`,
    ...names.map((name) => `const ${name}$ = checked.${name}; export { ${name}$ as ${name} };`),
  ].join("\n");
}

/**
 * @param {{ imports: Interface[], exports: Interface[] }} world
 * @param {string} source The path of the plugin's own entry.
 * @returns {string} The module that the component is made of.
 */
function entryModule({ imports, exports }, source) {
  return [
    // The host's handles need their checks even if the plugin never imports their classes.
    ...imports.map(({ id }) => `import "${id}";`),
    `import { guardExports } from ${EXPORTS};`,
    `import * as plugin from ${JSON.stringify(source)};`,
    `export * from ${JSON.stringify(source)};`,
    `const guarded = guardExports(${JSON.stringify(exports)}, plugin);`,
    ...exports.map(({ name }) => `export const ${camelCase(name)} = guarded.${camelCase(name)};`),
  ].join("\n");
}

/**
 * @param {{ imports: Interface[], exports: Interface[] }} world
 * @returns {import("rolldown").Plugin}
 */
export function checkedModules(world) {
  const modules = new Map(world.imports.map((each) => [PREFIX + each.id, importModule(each)]));
  return {
    name: "berth-checked-modules",
    resolveId(id, importer, { isEntry }) {
      if (isEntry) {
        modules.set(ENTRY, entryModule(world, id));
        return ENTRY;
      }
      if (!id.startsWith("berth:")) return null;
      if (importer === PREFIX + id) return { id, external: true };
      if (modules.has(PREFIX + id)) return { id: PREFIX + id, moduleSideEffects: true };
      return this.error(
        `${importer} imports ${id}, which its kind lacks: check the name, and \`berth.kind\` in package.json`,
      );
    },
    load: (id) => modules.get(id),
  };
}
