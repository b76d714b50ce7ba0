// The op `plugin-name`: greets someone from a container.

import type * as Operation from "berth:plugin/operation@0.1.0";
import type { Needs, Op } from "berth:plugin/ops@0.1.0";
import { ContainerSpec } from "berth:plugin/ops@0.1.0";

import { Fields, describe, exported } from "./sdk/js/index.js";

const IMAGE = "busybox";

export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  operations: ["plugin-name"],
});

function read(op: Op, needs?: Needs): string {
  const args = new Fields(op, ["name"], needs);
  const name = args.text("name");
  if (/\p{Cc}/u.test(name)) args.problem("name", "the name has a control character", "remove it");
  return name;
}

export const operation: typeof Operation = exported({
  check(op, needs) {
    read(op, needs);
    needs.image("", IMAGE, undefined);
  },

  run(op, job) {
    const spec = new ContainerSpec(IMAGE);
    spec.setCommand(["echo", `hello, ${read(op)}`]);
    return job.start("main", spec).wait();
  },
});
