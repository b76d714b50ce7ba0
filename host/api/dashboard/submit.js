// Submits a pasted job, and shows its problems as it is typed.

import { Action } from "./action.js";
import { ApiError, messageOf, post } from "./api.js";
import { h, make, render } from "./dom.js";
import { Editor } from "./editor.js";
import { pause } from "./feed.js";
import { counted, number } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, card, empty, heading, notice, prose } from "./parts.js";
import { stored } from "./storage.js";

/** @import {Page, Problem, Verdict} from "./types.js" */

const TYPING_PAUSE = 300;
const EXAMPLE = `version: "0.1"
type: container
ops:
  - type: container/run
    id: hello
    args:
      image: ubuntu
      cmd: echo hello world
`;

const draft = stored("sessionStorage", "berth.draft");
const terms = { timeout: "", failFast: false };

/** A job may hold passwords. */
export const forgetDraft = () => draft.set("");

/** With an id of the page's own, sending again after a lost answer makes no second job. */
function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {Problem} problem @param {Editor} editor */
function problemItem({ severity, line, column, path, message, help }, editor) {
  const tone = severity === "error" ? "bad" : "warn";
  const onclick = () => editor.goTo(line ?? 1, column ?? 1);
  return h("li", {}, h("button.problem", { type: "button", class: tone, onclick }, icon(tone), h("span", {},
    h("span.verdict", {}, tone === "bad" ? "Error" : "Warning", line !== null && ` at line ${line}`),
    h("span", {}, prose(message)),
    help && h("span.muted", {}, prose(help)),
    path && h("span.muted.mono", {}, path))));
}

/** @param {Verdict} verdict @param {Editor} editor */
function verdictView({ problems, omitted }, editor) {
  if (problems.length === 0) return empty("good", "No problems", "The node would accept this job.");
  return [
    h("ul.problems", {}, problems.map((problem) => problemItem(problem, editor))),
    omitted > 0 && h("div.card-foot", {}, `And ${number(omitted)} more`),
  ];
}

/** @param {Verdict} verdict */
function summary({ valid, problems }) {
  const errors = problems.filter(({ severity }) => severity === "error").length;
  return badge(valid ? { word: "Valid", tone: "good" } : { word: counted(errors, "error"), tone: "bad" });
}

/** @param {Page} page */
export function submitPage({ root, signal }) {
  const [editor, action] = [new Editor(draft.get()), new Action(draw)];
  const timeout = make("input", { type: "number", min: 0, step: "any", placeholder: "None", value: terms.timeout });
  const failFast = make("input", { type: "checkbox", checked: terms.failFast });
  /** @type {Verdict | undefined} */
  let verdict;
  let [id, trouble, checking] = [newId(), "", new AbortController()];

  /** @param {Verdict | undefined} next */
  function judge(next, why = "") {
    [verdict, trouble] = [next, why];
    editor.mark(next?.problems ?? []);
    draw();
  }

  async function check() {
    checking.abort();
    checking = new AbortController();
    const round = AbortSignal.any([signal, checking.signal]);
    if (!draft.get().trim()) return judge(undefined);
    draw();
    for (let wait = TYPING_PAUSE; !round.aborted; wait = 2000) {
      await pause(wait, round);
      try {
        return judge(await post("/validate", { body: draft.get(), signal: round }));
      } catch (error) {
        if (!round.aborted) judge(undefined, messageOf(error));
        if (!(error instanceof ApiError) || error.status !== 0) return;
      }
    }
  }

  /** @param {Event} event */
  function oninput({ target }) {
    id = newId();
    Object.assign(terms, { timeout: timeout.value, failFast: failFast.checked });
    if (target !== editor.area) return;
    draft.set(editor.area.value);
    action.forget();
    void check();
  }

  function useExample() {
    editor.area.value = EXAMPLE;
    editor.area.dispatchEvent(new Event("input", { bubbles: true }));
    editor.area.focus();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const query = new URLSearchParams({ source: "dashboard", id, failFast: String(terms.failFast) });
    if (terms.timeout) query.set("timeout", String(Number(terms.timeout)));
    void action.run("The job was not submitted", async () => {
      try {
        const made = await post(`/jobs?${query}`, { body: editor.area.value });
        if (!signal.aborted) location.hash = `#/jobs/${made.id}`;
      } catch (error) {
        if (!(error instanceof ApiError) || !error.body?.verdict) throw error;
        judge(error.body.verdict);
        throw new Error("it has errors.", { cause: error });
      }
    });
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) editor.area.form?.requestSubmit();
  }

  function draw() {
    const isBlank = !draft.get().trim();
    const waiting = isBlank
      ? empty("info", "Nothing to check yet", "Problems show here as you type, each with its line.")
      : h("p.loading", {}, "Checking…");
    render(root,
      heading("Submit a job", "A Nosana job definition. It is checked, stored and queued."),
      action.outcome(),
      h("form.columns", { onsubmit, oninput, onkeydown },
        card("Definition", isBlank && button("Use an example", useExample), editor.root,
          h("div.card-foot.terms", {},
            h("label", {}, "Timeout in seconds", timeout),
            h("label", {}, failFast, "Stop at the first failed op"),
            h("button.button.primary", { type: "submit", "aria-disabled": action.isBusy && "true" }, "Submit"))),
        card("Problems", h("span", { role: "status" }, verdict && summary(verdict)),
          verdict ? verdictView(verdict, editor) : trouble ? notice("warn", `Not checked: ${trouble}`) : waiting)));
  }
  void check();
}
