// Words a server's refusal so that it names the URL, and nothing in it that may be a secret.

const HIDDEN = "…";
// A shorter text turns up by chance in ordinary words.
const MIN_SECRET_LENGTH = 4;
const URL_PARTS = /^([^/?#]*:\/\/)?(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)$/s;
// A segment of a path that may be a token, as in a webhook's URL.
const TOKEN = /[A-Za-z0-9]{16}|[:;=]|^[^.]{32,}$/;

/** @type {string[]} The secrets that this call has read. A URL may be one, or hold one. */
const secrets = [];

/** @param {string} secret */
export function remember(secret) {
  secrets.push(secret.trim());
}

/** @type {(part: string) => string[]} As it is written, and as a server reads it. */
function formsOf(part) {
  try {
    return [part, decodeURIComponent(part)];
  } catch {
    return [part];
  }
}

/** @type {(inner: string, outer: string) => boolean} */
const isWithin = (inner, outer) => inner.length >= MIN_SECRET_LENGTH && outer.includes(inner);

/** @type {(part: string) => boolean} */
const overlapsSecret = (part) =>
  formsOf(part).some((form) => secrets.some((it) => isWithin(form, it) || isWithin(it, form)));

/**
 * @param {string} url
 * @returns {{ url: string, scrub(words: string): string }} What an error may show of the URL, which is empty if that is
 * itself a secret; and a function that takes the rest out of what the server said.
 */
export function redact(url) {
  const [, scheme = "", login = "", host = "", path = "", query = ""] = URL_PARTS.exec(url) ?? [];
  const hostName = host.replace(/:\d*$/, "");
  const isSecret = overlapsSecret(hostName);
  const segments = path.split("/");
  const tokens = segments.filter((it) => isSecret || TOKEN.test(it) || overlapsSecret(it));
  const values = query
    .slice(1)
    .split(/[&#]/)
    .map((pair) => pair.slice(pair.indexOf("=") + 1));
  const parts = [...login.split(":"), ...values, ...tokens, ...(isSecret ? [path, hostName] : [])];
  const hidden = parts.flatMap(formsOf).filter((form) => form.length >= MIN_SECRET_LENGTH);
  hidden.sort((first, second) => second.length - first.length);
  return {
    url: isSecret ? "" : scheme + host + segments.map((it) => (tokens.includes(it) ? HIDDEN : it)).join("/"),
    scrub: (words) => hidden.reduce((rest, part) => rest.replaceAll(part, HIDDEN), words),
  };
}
