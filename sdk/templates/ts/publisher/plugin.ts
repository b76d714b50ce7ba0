// The publisher `plugin-name`: stores each file with one `PUT` below a URL.

import type * as Publisher from "berth:plugin/publisher@0.1.0";
import type { Findings, Spec } from "berth:plugin/uploads@0.1.0";

import { Fields, describe, exported, http } from "./sdk/js/index.js";
import { encodePath, sizeFromHead, usual } from "./sdk/js/publisher.js";

export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  publishers: ["plugin-name"],
  // For `url` to work, ask for its origin, such as "https://files.example".
  http: [],
});

function read(spec: Spec, findings?: Findings): string {
  const fields = new Fields(spec, ["url"], findings);
  const url = fields.text("url");
  // The URL is shown as the destination's name, so it must hold no credential.
  if (/^https:\/\/[^@?#]+$/.test(url)) return url.replace(/\/+$/, "");
  fields.problem("url", "this is not the plain URL of a folder", "write https://HOST/FOLDER");
  return "";
}

export const publisher: typeof Publisher = exported({
  ...usual,

  check(spec, findings) {
    findings.setName(read(spec, findings));
  },

  partRequest(spec, upload, _part) {
    // The plugin only describes the request. The host adds the file, and sends it.
    return http.request("PUT", `${read(spec)}/${encodePath(upload.path())}`);
  },

  storedSize(spec, path) {
    return sizeFromHead(http.send(http.request("HEAD", `${read(spec)}/${encodePath(path)}`)));
  },
});
