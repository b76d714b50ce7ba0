// The notifier `plugin-name`: posts each event to a URL as a line of text.

import type { Findings, Spec } from "berth:plugin/notifications@0.1.0";
import type * as Notifier from "berth:plugin/notifier@0.1.0";

import { Fields, describe, exported, http } from "./sdk/js/index.js";
import { line, parseEvent } from "./sdk/js/notifier.js";

// The origin of a table's `url` is granted without asking.
export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  notifiers: ["plugin-name"],
});

function read(spec: Spec, findings?: Findings): string {
  const fields = new Fields(spec, ["url"], findings);
  const url = fields.text("url");
  if (!/^https?:\/\//.test(url)) fields.problem("url", "this is not a URL", "write https://HOST/PATH");
  return url;
}

export const notifier: typeof Notifier = exported({
  check(spec, findings) {
    read(spec, findings);
  },

  notify(spec, event) {
    // A refusal must be an error, so that the host tries again.
    http.post(read(spec), { json: { text: line(parseEvent(event)) } }).ok();
  },
});
