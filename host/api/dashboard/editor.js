// A text area with numbered lines, on which problems are marked.

import { h, make, render } from "./dom.js";

/** @import {Problem} from "./types.js" */

/** In pixels, as in pages.css. */
const LINE = 20;

export class Editor {
  #gutter = make("div", { class: "gutter", "aria-hidden": "true" });
  /** @type {Problem[]} */
  #problems = [];
  #lines = 1;
  area = make("textarea", {
    "aria-label": "Job definition", wrap: "off", spellcheck: "false", autocapitalize: "off", autocomplete: "off",
    placeholder: "Paste a job, as JSON or YAML",
  });
  root = make("div", { class: "editor" }, this.#gutter, this.area);

  /** @param {string} text */
  constructor(text) {
    this.area.value = text;
    this.area.addEventListener("input", () => this.#count());
    this.area.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#count()).observe(this.area);
  }

  /** @param {Problem[]} problems */
  mark(problems) {
    this.#problems = problems;
    this.area.setAttribute("aria-invalid", String(problems.some(({ severity }) => severity === "error")));
    this.#draw();
  }

  /** Both count from 1, and columns count characters, not UTF-16 units. @param {number} line @param {number} column */
  goTo(line, column) {
    const lines = this.area.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
    const caret = start + Array.from(lines[line - 1] ?? "").slice(0, column - 1).join("").length;
    this.area.setSelectionRange(caret, caret);
    this.area.focus();
    this.area.scrollTop = line * LINE - this.area.clientHeight / 2;
  }

  #count() {
    this.#lines = this.area.value.split("\n").length;
    this.root.style.setProperty("--digits", `${Math.max(2, String(this.#lines).length)}ch`);
    this.#draw();
  }

  /** Only the numbers in sight, since a job may have 4 MiB. */
  #draw() {
    const { scrollTop, clientHeight } = this.area;
    const first = Math.max(1, Math.floor(scrollTop / LINE));
    const length = Math.min(this.#lines - first + 1, Math.ceil(clientHeight / LINE) + 2);
    render(this.#gutter, Array.from({ length }, (_, at) => {
      const line = first + at;
      const here = this.#problems.filter((problem) => problem.line === line);
      const tone = here.length > 0 && (here.some(({ severity }) => severity === "error") ? "bad" : "warn");
      return h("div", { class: tone, style: { top: `${(line - 1) * LINE - scrollTop}px` } }, h("span", {}, line));
    }));
  }
}
