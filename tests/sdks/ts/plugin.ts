// Uses all of the JavaScript SDK. `../python/plugin.py` is the same plugin, and both must pass `../cases`.

import type * as Admission from "berth:plugin/admission@0.1.0";
import type * as Operation from "berth:plugin/operation@0.1.0";
import type { Needs, Op } from "berth:plugin/ops@0.1.0";
import type * as Resolver from "berth:plugin/resolver@0.1.0";
import type { Listing } from "berth:plugin/resources@0.1.0";

import { allow, parseJob, refuse } from "./sdk/js/admission.js";
import { Fields, PluginError, clock, describe, exported, http, memo, random } from "./sdk/js/index.js";
import { secret, setting, urlSetting } from "./sdk/js/index.js";
import { ContainerSpec, globalValue } from "./sdk/js/operation.js";
import { inline, mustFail, remote, usual } from "./sdk/js/resource.js";

export const manifest = describe({
  name: "everything",
  version: "0.1.0",
  summary: "Uses all of the SDK",
  operations: ["everything"],
  resources: { everything: { type: "object", properties: { url: { description: "What to ask first" } } } },
  admissionRules: ["everything"],
  http: ["https://a.example", "https://hooks.example"],
  secrets: ["HOOK"],
  settings: { mirror: "Where the files are" },
  settingsSchema: { type: "object", properties: { floor: { type: "number", description: "The lowest price" } } },
});

const wrong = (value: unknown): any => value;

function addTwice(listing: Listing): void {
  const file = inline("a", "");
  listing.add(file);
  listing.add(file); // mistake: moved
}

function throwBadly(): void {
  throw new PluginError("invalid", wrong(7)); // mistake: error
}

function makeMistake(name: string, needs: Needs): void {
  const spec = new ContainerSpec("busybox");
  const mistakes = new Map<string, () => unknown>([
    ["item", () => spec.setCommand(["sleep", wrong(1)])], // mistake: item
    ["list", () => spec.setCommand(wrong("sleep"))], // mistake: list
    ["constructor", () => new ContainerSpec(wrong(undefined))], // mistake: constructor
    ["negative", () => needs.memory("", -1n)], // mistake: negative
    ["fraction", () => needs.gpus("", 0.5)], // mistake: fraction
    ["field", () => needs.expose("", { first: 80, last: 65536 }, false)], // mistake: field
    ["flag", () => spec.mountVolume("a", "/a", wrong("false"))], // mistake: flag
    ["variant", () => spec.setRestart(wrong("always"))], // mistake: variant
    ["function", () => memo.set("key", wrong(1), 1000)], // mistake: function
    ["helper", () => inline("a", wrong(1))], // mistake: helper
    ["surplus", () => wrong(spec).addAlias("a", "b")], // mistake: surplus
    ["error", throwBadly],
  ]);
  mistakes.get(name)?.();
}

function read(op: Op, needs?: Needs) {
  const args = new Fields(op, ["mistake", "mode", "server", "retry", "steps", "tags", "headers", "old"], needs);
  const server = args.object("server", ["host", "port", "path"], { optional: true });
  const retry = args.object("retry", ["factor"], { optional: true });
  const steps = args.items("steps").map((step) => step.object(["name", "quiet"]));
  if (args.get("old")) args.warn("old", "`old` does nothing", "remove it");
  // jco rewrites this expression, which must not cost the file its lines.
  if (/\p{Cc}/u.test(args.text("mistake", ""))) args.problem("mistake", "this has a control character");
  const path = server.get("path");
  const headers = args.get("headers");
  return {
    mistake: args.text("mistake", ""),
    mode: args.choice("mode", ["fast", "exact"], "fast"),
    server: [server.text("host"), server.whole("port", 80, { minimum: 1, maximum: 65535 })],
    path: path ? http.readPath(path) : "",
    factor: retry.number("factor", 1.5),
    steps: steps.map((step) => [step.text("name"), step.flag("quiet")]),
    tags: (args.get("tags")?.oneOrMany() ?? []).map((tag) => tag.scalarText()),
    headers: Object.fromEntries(headers ? http.readHeaders(headers) : []),
  };
}

export const operation: typeof Operation = exported({
  check(op, needs) {
    makeMistake(read(op, needs).mistake, needs);
    needs.image("", "busybox", undefined);
    needs.volume("", "work");
  },

  async run(op, job) { // mistake: nothing
    const args = await Promise.resolve(read(op));
    if (args.mistake === "handle") job.waitAny([wrong(op)]); // mistake: handle
    job.print("stdout", JSON.stringify([args, globalValue(op)]));
    if (args.mistake === "nothing") return wrong(undefined);
    job.writeFile("work", "copy", job.readFile("work", "score") ?? new Uint8Array());
    const container = job.start("main", new ContainerSpec("busybox"));
    job.waitAnyFor([container], 1000n);
    return container.wait();
  },
});

export const resolver: typeof Resolver = exported({
  ...usual,

  check(spec, findings) { // mistake: false
    const fields = new Fields(spec, ["mistake", "url", "secret"], findings);
    fields.text("url", "");
    fields.flag("secret");
    return wrong(fields.text("mistake", "") === "false" ? false : undefined);
  },

  resolve(spec, cursor, listing) {
    const fields = new Fields(spec);
    if (fields.text("mistake", "") === "moved") addTwice(listing);
    if (cursor !== undefined) {
      listing.add(inline("kept", `${memo.get("token")} ${clock.nowMs()} ${random.nextU64() >= 0n}`));
      return undefined;
    }
    const url = fields.flag("secret") ? secret("HOOK") : fields.text("url", "");
    try {
      if (url) http.get(url).ok();
    } catch (error) {
      throw error instanceof PluginError ? mustFail(spec, error) : error;
    }
    memo.set("token", "t0", 60_000);
    const request = http.request("GET", `${urlSetting("mirror", "https://a.example/")}/${http.encodePath("a b/c")}`);
    const gitBlob = "a".repeat(40);
    listing.add(remote("d", request, { size: 3, gitBlob, source: "repo", context: "ctx", archive: "tar-xz" }));
    return "next";
  },
});

export const admission: typeof Admission = exported({
  admit(job) {
    const { ownerKind, ownerName, origin, pricePerHour, images } = parseJob(job);
    const isTooCheap = pricePerHour !== undefined && pricePerHour < Number(setting("floor") ?? 0);
    return isTooCheap ? refuse(`${ownerKind} ${ownerName} from ${origin}: ${images.join(" ")}`) : allow();
  },
});
