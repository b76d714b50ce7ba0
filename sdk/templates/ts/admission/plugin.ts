// The admission rule `plugin-name`: allows only the images of a list.

import type * as Admission from "berth:plugin/admission@0.1.0";

import { allow, parseJob, refuse } from "./sdk/js/admission.js";
import { describe, exported } from "./sdk/js/index.js";

const IMAGES = ["alpine", "busybox"];

export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  admissionRules: ["plugin-name"],
});

export const admission: typeof Admission = exported({
  admit(job) {
    const other = parseJob(job).images.find((image) => !IMAGES.includes(image));
    // The job's owner reads the reason, so it says what to change.
    return other === undefined ? allow() : refuse(`${other} is not allowed here: use alpine or busybox`);
  },
});
