// The export `schemas`, which answers with the JSON Schemas that `describe` was given.

/** @typedef {{ readonly [keyword: string]: any }} Schema */

export class Schemas {
  #types;
  #settings;

  /**
   * @param {{ kind: string, name: string, schema: Schema }[]} types
   * @param {Schema | undefined} settings
   */
  constructor(types, settings) {
    this.#types = types;
    this.#settings = settings;
    this.isEmpty = types.length === 0 && settings === undefined;
  }

  /** @type {(kind: string, name: string) => string | undefined} */
  ofType(kind, name) {
    return JSON.stringify(this.#types.find((type) => type.kind === kind && type.name === name)?.schema);
  }

  /** @type {() => string | undefined} */
  ofSettings() {
    return JSON.stringify(this.#settings);
  }
}
