// Values that are read from the daemon again and again, while the tab is visible.

import { statusOf } from "./api.js";

const RETRY = 2000;

/** Ends early if the signal fires. @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
  });
}

/** @param {AbortSignal} signal */
export async function untilVisible(signal) {
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** @template T */
export class Feed {
  /** The last good one, which stays through a failure. @type {T | undefined} */
  value;
  /** Why the last read failed. @type {unknown} */
  error;
  #round = new AbortController();

  /**
   * @param {AbortSignal} signal Ends it.
   * @param {(signal: AbortSignal, last: T | undefined) => Promise<T>} read
   * @param {number | ((value: T) => number)} interval From the end of one read to the next, in ms.
   * @param {() => void} changed
   */
  constructor(signal, read, interval, changed) {
    signal.addEventListener("abort", () => this.#round.abort());
    const run = async () => {
      while (!signal.aborted) {
        const round = (this.#round = new AbortController()).signal;
        await untilVisible(round);
        let wait = RETRY;
        try {
          const value = await read(round, this.value);
          round.throwIfAborted();
          [this.value, this.error] = [value, undefined];
          wait = typeof interval === "number" ? interval : interval(value);
        } catch (error) {
          if (round.aborted) continue;
          this.error = error;
          if (statusOf(error) === 404) wait = 5 * RETRY;
        }
        changed();
        await pause(wait, round);
      }
    };
    void run();
  }

  /** Reads now, and drops a read that is under way, since its answer may be out of date. */
  refresh() {
    this.#round.abort();
  }
}
