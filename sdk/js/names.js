// The names that the bindings give to what the WIT defines.

/** @type {(name: string) => string} Of a function or a field. */
export const camelCase = (name) => name.replaceAll(/-(.)/g, (_, letter) => letter.toUpperCase());

/** @type {(name: string) => string} Of a class or a type. */
export const pascalCase = (name) => camelCase(`-${name}`);
