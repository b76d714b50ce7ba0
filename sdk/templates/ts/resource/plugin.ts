// The resource `plugin-name`: a file with a greeting, and a download if the job names one.

import type * as Resolver from "berth:plugin/resolver@0.1.0";
import type { Findings, Spec } from "berth:plugin/resources@0.1.0";

import { Fields, describe, exported, http } from "./sdk/js/index.js";
import { inline, remote, usual } from "./sdk/js/resource.js";

// Editors and `berth plugin docs` show this. What a job may say is still up to `check`.
const SCHEMA = {
  type: "object",
  properties: {
    greeting: { type: "string", description: "What greeting.txt says", examples: ["hello, world"] },
    url: { type: "string", description: "A file to download too" },
  },
  required: ["greeting"],
  additionalProperties: false,
};

export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  resources: { "plugin-name": SCHEMA },
  // For `url` to work, ask for its origin, such as "https://files.example".
  http: [],
});

function read(spec: Spec, findings?: Findings): { greeting: string; url: string } {
  const fields = new Fields(spec, ["greeting", "url"], findings);
  return { greeting: fields.text("greeting"), url: fields.text("url", "") };
}

export const resolver: typeof Resolver = exported({
  ...usual,

  check(spec, findings) {
    read(spec, findings);
  },

  resolve(spec, _cursor, listing) {
    const { greeting, url } = read(spec);
    listing.add(inline("greeting.txt", `${greeting}\n`));
    if (url) {
      // The plugin only describes the file. The host fetches it.
      const { headers } = http.send(http.request("HEAD", url)).ok();
      const length = headers.get("content-length") ?? "";
      const size = /^\d{1,15}$/.test(length) ? Number(length) : undefined;
      listing.add(remote("download", http.request("GET", url), { size, etag: headers.get("etag") }));
    }
    return undefined;
  },
});
