// Asks before something is done that cannot be undone.

import { h, make } from "./dom.js";
import { button } from "./parts.js";

/** @import {Child} from "./dom.js" */

/** The focus starts on Cancel, and returns to where it was. Leaving the page is a no.
 * @param {{title: string, body: Child, verb: string, signal: AbortSignal}} question
 * @returns {Promise<boolean>} */
export function ask({ title, body, verb, signal }) {
  if (signal.aborted) return Promise.resolve(false);
  const cancel = () => dialog.close();
  /** @type {HTMLDialogElement} */
  const dialog = make("dialog", { "aria-labelledby": "question", "aria-describedby": "consequence" },
    h("h2", { id: "question" }, title),
    h("div.dialog-body", { id: "consequence" }, body),
    h("div.actions", {},
      button("Cancel", cancel, { autofocus: true }),
      button(verb, () => dialog.close("yes"), { class: "primary danger" })));
  document.body.append(dialog);
  dialog.showModal();
  signal.addEventListener("abort", cancel);
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      signal.removeEventListener("abort", cancel);
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
