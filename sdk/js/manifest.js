// A plugin's description of itself.

import { framesOf } from "./crashes.js";
import { Schemas } from "./schemas.js";
import { conform } from "./values.js";
import { quote, suggest } from "./wording.js";

/** @import { Description, Grant, Provided } from "berth:plugin/manifest@0.1.0" */
/** @import { Schema } from "./schemas.js" */

/**
 * The names of the types of one kind, or the JSON Schema of each by its name.
 * @typedef {string[] | Record<string, Schema | undefined>} Types
 */

/**
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string} version
 * @property {string} summary
 * @property {Types} [operations]
 * @property {Types} [resources]
 * @property {Types} [healthChecks]
 * @property {Types} [providers]
 * @property {Types} [publishers]
 * @property {Types} [notifiers]
 * @property {Types} [admissionRules]
 * @property {string[]} [http] The origins that it asks to reach.
 * @property {string[]} [secrets] The secrets that it asks to read.
 * @property {Record<string, string>} [settings] Each with its description.
 * @property {Schema} [settingsSchema] Its `properties` are declared as settings too.
 */

const KINDS = /** @type {const} */ ([
  ["operations", { tag: "operation" }],
  ["resources", { tag: "resource" }],
  ["healthChecks", { tag: "health" }],
  ["providers", { tag: "provider" }],
  ["publishers", { tag: "other", val: "publisher" }],
  ["notifiers", { tag: "other", val: "notifier" }],
  ["admissionRules", { tag: "other", val: "admission" }],
]);
const KEYS = [
  "name",
  "version",
  "summary",
  "http",
  "secrets",
  "settings",
  "settingsSchema",
  ...KINDS.map(([key]) => key),
];

/** @type {(value: unknown, key: string) => string} */
const text = (value, key) => conform(value, "string", `describe: ${key}`);

/** @type {(value: unknown, key: string) => string[]} */
const texts = (value, key) => conform(value ?? [], { kind: "list", of: "string" }, `describe: ${key}`);

/** @type {(plugin: Plugin) => { description: Description, schemas: Schemas }} */
function read(plugin) {
  const stray = Object.keys(plugin).find((key) => !KEYS.includes(key));
  if (stray) throw new TypeError(`describe: unknown key ${quote(stray)}; ${suggest(stray, KEYS)}`);

  /** @type {Provided[]} */
  const provides = [];
  const typeSchemas = [];
  for (const [key, kind] of KINDS) {
    const types = plugin[key];
    const schemas = typeof types === "object" && !Array.isArray(types) ? types : undefined;
    for (const name of schemas ? Object.keys(schemas) : texts(types, key)) {
      provides.push({ kind, name });
      const schema = schemas?.[name];
      if (schema) typeSchemas.push({ kind: kind.tag === "other" ? kind.val : kind.tag, name, schema });
    }
  }

  /** @type {(tag: "http" | "secret", values: string[]) => Grant[]} */
  const asked = (tag, values) => values.map((val) => ({ tag, val }));
  const properties = Object.entries(plugin.settingsSchema?.properties ?? {});
  const settings = {
    ...Object.fromEntries(properties.map(([key, it]) => [key, it.description ?? ""])),
    ...plugin.settings,
  };
  const description = {
    name: text(plugin.name, "name"),
    version: text(plugin.version, "version"),
    summary: text(plugin.summary, "summary"),
    provides,
    grants: [...asked("http", texts(plugin.http, "http")), ...asked("secret", texts(plugin.secrets, "secrets"))],
    settings: Object.entries(settings).map(([name, it]) => ({ name, description: text(it, `settings.${name}`) })),
  };
  return { description, schemas: new Schemas(typeSchemas, plugin.settingsSchema) };
}

/**
 * The object to export as `manifest`.
 * @param {Plugin} plugin
 * @returns {{ describe(): Description, schemas: Schemas }}
 */
export function describe(plugin) {
  try {
    const { description, schemas } = read(plugin);
    return { describe: () => description, schemas };
  } catch (error) {
    // This fails the build, which would show only the bundle's lines.
    if (error instanceof Error) error.message += ` (${framesOf(error)[0]?.replace(/^@/, "")})`;
    throw error;
  }
}
