// Wraps the host's functions, so that a wrong value throws where its author wrote it.
// `bundler/modules.js` writes the modules that call this.

import { camelCase, pascalCase } from "./names.js";
import { remember } from "./redact.js";
import { conform, resourceClasses } from "./values.js";

/** @import { Type } from "./values.js" */

/**
 * @typedef {object} Signature
 * @property {"function" | "constructor" | "method" | "static"} kind
 * @property {string} resource
 * @property {string} name
 * @property {[string, Type][]} params A method's first is its handle.
 * @property {Type} result
 */
/** @typedef {{ id: string, name: string, resources: string[], functions: Signature[] }} Interface */

/** @type {(args: unknown[], params: [string, Type][], label: string) => any[]} */
function conformAll(args, params, label) {
  const conformed = params.map(([name, type], index) => conform(args[index], type, `${label}: ${camelCase(name)}`));
  if (args.length > params.length) {
    const names = params.map(([name]) => camelCase(name)).join(", ");
    throw new TypeError(`${label} takes (${names}), and was given ${args.length} arguments`);
  }
  return conformed;
}

/** @type {(original: Function, signature: Signature, label: string) => Function} */
function checked(original, { kind, params }, label) {
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  return function (...args) {
    if (kind === "method") conform(this, params[0][1], `${label}: this`);
    const result = original.apply(this, conformAll(args, params.slice(kind === "method" ? 1 : 0), label));
    if (label === "secrets.get" && result !== undefined) remember(result);
    return result;
  };
}

/**
 * @param {Interface} imported
 * @param {Record<string, any>} host The host's module.
 * @returns {Record<string, any>} Its functions and classes, which now check their arguments first.
 */
export function checkImports(imported, host) {
  const module = { ...host };
  for (const name of imported.resources) resourceClasses.set(`${imported.name}/${name}`, host[pascalCase(name)]);
  for (const signature of imported.functions) {
    const name = camelCase(signature.name);
    const resource = signature.resource && pascalCase(signature.resource);
    if (signature.kind === "constructor") {
      module[resource] = new Proxy(host[resource], {
        construct: (Class, args, Derived) => {
          const handle = new Class(...conformAll(args, signature.params, `new ${resource}`));
          return Object.setPrototypeOf(handle, Derived.prototype);
        },
      });
    } else {
      const owner = { function: module, static: host[resource], method: host[resource]?.prototype }[signature.kind];
      owner[name] = checked(owner[name], signature, `${resource || imported.name}.${name}`);
    }
  }
  return module;
}
