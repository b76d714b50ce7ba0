// Wording for messages about names. It is that of Berth's own messages.

const MAX_QUOTE_LENGTH = 80;
const MAX_LIST_LENGTH = 24;
/** @type {Record<string, string>} */
const ESCAPES = { "\t": "\\t", "\n": "\\n", "\r": "\\r" };

/** @type {(text: string, length: number) => string} The first characters of a text, none of them cut in half. */
export const startOf = (text, length) =>
  Array.from(text.slice(0, 2 * length))
    .slice(0, length)
    .join("");

/** @type {(text: string) => string} The text in backticks, on one line, and cut short if it is long. */
export function quote(text) {
  const start = startOf(text, MAX_QUOTE_LENGTH);
  const escaped = start.replaceAll(
    /[^ -~\xa0-\uffff]/g,
    (it) => ESCAPES[it] ?? `\\u{${it.charCodeAt(0).toString(16)}}`,
  );
  return `\`${escaped}${start === text ? "" : "…"}\``;
}

/** @type {(first: string, second: string) => number} How many letters must be added, dropped, changed or swapped. */
function distance(first, second) {
  const rows = [Array.from({ length: second.length + 1 }, (_, index) => index)];
  for (let i = 1; i <= first.length; i++) {
    const row = [i];
    for (let j = 1; j <= second.length; j++) {
      const change = first[i - 1] === second[j - 1] ? 0 : 1;
      const cost = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + change);
      const isSwap = i > 1 && j > 1 && first[i - 1] === second[j - 2] && first[i - 2] === second[j - 1];
      row.push(isSwap ? Math.min(cost, rows[i - 2][j - 2] + 1) : cost);
    }
    rows.push(row);
  }
  return rows[first.length][second.length];
}

/** @type {(name: string) => string} */
const fold = (name) => startOf(name, MAX_QUOTE_LENGTH).replaceAll(/[-_]/g, "").toLowerCase();

/**
 * @param {string} given A name that is none of the known ones.
 * @param {readonly string[]} known
 * @returns {string} Help that names the nearest, or else lists them.
 */
export function suggest(given, known) {
  if (known.length === 0) return "there are none to choose from";
  const wanted = fold(given);
  const names = known.toSorted();
  const distances = names.map((name) => distance(wanted, fold(name)));
  const least = Math.min(...distances);
  if (least <= Math.max(wanted.length / 3, 1)) return `did you mean ${quote(names[distances.indexOf(least)])}?`;
  const more = known.length > MAX_LIST_LENGTH ? ", …" : "";
  return `use one of ${known.slice(0, MAX_LIST_LENGTH).map(quote).join(", ")}${more}`;
}
