// The health check `plugin-name`: the service's front page holds a text.

import type * as Health from "berth:plugin/health@0.1.0";
import type { Findings, Spec } from "berth:plugin/probes@0.1.0";

import { Fields, PluginError, describe, exported, http } from "./sdk/js/index.js";

export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  healthChecks: ["plugin-name"],
});

function read(spec: Spec, findings?: Findings): string {
  return new Fields(spec, ["contains"], findings).text("contains");
}

export const health: typeof Health = exported({
  check(spec, findings) {
    read(spec, findings);
  },

  probe(spec, port) {
    const wanted = read(spec);
    if (!http.send(http.request("GET", "/"), port).text().includes(wanted)) {
      throw new PluginError("unavailable", `the page does not say \`${wanted}\``);
    }
  },
});
