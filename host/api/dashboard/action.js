// Runs a page's orders one at a time, and keeps what came of the last.

import { messageOf } from "./api.js";
import { h } from "./dom.js";
import { notice, prose } from "./parts.js";

export class Action {
  isBusy = false;
  #failure = "";
  #success = "";
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /** @param {string} failure What to say before the cause.
   * @param {() => Promise<string | void>} work It may give what to say afterwards. */
  async run(failure, work) {
    if (this.isBusy) return;
    [this.isBusy, this.#failure, this.#success] = [true, "", ""];
    this.#changed();
    try {
      this.#success = (await work()) || "";
    } catch (error) {
      this.#failure = `${failure}: ${messageOf(error)}`;
    }
    this.isBusy = false;
    this.#changed();
  }

  forget() {
    this.#failure = this.#success = "";
  }

  /** The status is always there, since screen readers only speak changes to one that they know. */
  outcome() {
    return [
      this.#failure && notice("bad", prose(this.#failure)),
      h("div.outcome", { role: "status" }, this.#success && notice("good", this.#success)),
    ];
  }
}
