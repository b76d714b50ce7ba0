// Tells the host why a call is about to trap, in the author's own files and lines. The host quotes it as the cause.

import { write } from "berth:plugin/log@0.1.0";

/**
 * One line of the bundle.
 * @typedef {object} Line
 * @property {string} text Empty unless the plugin's author wrote it.
 * @property {[number, string][]} places Each `FILE:LINE` that it holds, with the column where that starts.
 */

const MAX_FRAMES = 10;
// The host cuts a longer report short, which would lose the stack.
const MAX_MESSAGE_LENGTH = 1000;

/** @returns {Line[]} */
// @ts-expect-error The bundler adds this function: see `bundler/places.js`.
const bundleLines = () => JSON.parse(berthBundleLines());

/** @type {(line: Line | undefined, column: number) => string | undefined} */
const placeAt = (line, column) => (line?.places.findLast(([start]) => start <= column) ?? line?.places[0])?.[1];

/**
 * @param {Error} error
 * @returns {string[]} Its frames outside the SDK, the latest first, each as `FUNCTION@FILE:LINE`.
 */
export function framesOf(error) {
  const lines = bundleLines();
  return [...String(error.stack).matchAll(/^(.*?)@(?:.*\/)?plugin\.js:(\d+):(\d+)$/gm)].flatMap(
    ([, name, line, column]) => {
      const place = placeAt(lines[Number(line) - 1], Number(column) - 1);
      return place ? [`${name}@${place}`] : [];
    },
  );
}

/**
 * The engine does not say where a function is, so this looks for its text.
 * @param {Function} target
 * @returns {string[]} The frame of its first line, if the author wrote it.
 */
function definitionOf(target) {
  const wanted = String(target).split("\n");
  const lines = bundleLines();
  /** @type {(start: number) => boolean} */
  const startsAt = (start) =>
    lines[start].text.includes(wanted[0]) &&
    wanted.every((text, offset) => !lines[start + offset]?.text || lines[start + offset].text.includes(text));
  const line = lines.find((_, start) => startsAt(start));
  return line ? [`${target.name}@${placeAt(line, line.text.indexOf(wanted[0]))}`] : [];
}

/**
 * Logs an error with the author's frames. With none, as for a wrong result, it names the exported function.
 * @param {Error} error
 * @param {Function} exported
 */
export function report(error, exported) {
  const frames = framesOf(error).slice(0, MAX_FRAMES);
  const summary = String(error).slice(0, MAX_MESSAGE_LENGTH);
  write("error", [summary, ...(frames.length > 0 ? frames : definitionOf(exported))].join("\n"));
}
