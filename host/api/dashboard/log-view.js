// A scrolling view that holds only the rows in sight, and follows the end until the reader goes up.

import { h, make, render } from "./dom.js";
import { clock, number } from "./format.js";

/** @import {Line, LogStore} from "./log-store.js" */

/** In pixels, as in job.css. */
const ROW = 20;
/** Rows beyond each edge, for the scrolling that the browser does before it tells the page. */
const SPARE = 20;
const MOST_SHOWN = 2000;
const UPWARD_KEYS = new Set(["ArrowUp", "PageUp", "Home"]);

/** Of a very long line, its start, or else the part with the first match.
 * @param {string} text @param {RegExp} [pattern] */
function excerpt(text, pattern) {
  const match = pattern?.exec(text);
  const from = match && match.index + match[0].length > MOST_SHOWN ? Math.max(0, match.index - 20) : 0;
  const to = from + MOST_SHOWN;
  const [markFrom, markTo] = match ? [match.index, Math.min(to, match.index + match[0].length)] : [to, to];
  return [
    from > 0 && h("span.cut", {}, `${number(from)} characters … `),
    text.slice(from, markFrom),
    match && h("mark", {}, text.slice(markFrom, markTo)),
    text.slice(markTo, to),
    text.length > to && h("span.cut", {}, ` … ${number(text.length - to)} more characters`),
  ];
}

/** @param {Line} line @param {RegExp} [pattern] */
function row({ number: key, op, stream, time, text }, pattern) {
  return h("div.row", { key, "data-stream": stream },
    h("span.row-time", { title: time }, clock(Date.parse(time))),
    h("span.row-op", { title: op }, op),
    h("span.row-stream", {}, stream === "stdout" ? "" : stream === "stderr" ? "err" : "node"),
    h("span.row-text", {}, excerpt(text, pattern)));
}

export class LogView {
  isFollowing = true;
  #rows = make("div", { class: "rows" });
  #sizer = make("div", { class: "sizer" }, this.#rows);
  root = make("div", { class: "log", role: "log", "aria-live": "off", "aria-label": "Output", tabindex: 0 },
    this.#sizer);
  /** Where it was last seen or put, which tells the reader's scrolling from the view's own. */
  #top = 0;
  #shifted = 0;
  #store;

  /** @param {LogStore} store @param {() => void} changed Asks for a `draw`. */
  constructor(store, changed) {
    this.#store = store;
    // At once, since a smooth scroll starts so slowly that the next line would pull it back.
    const letGo = () => {
      if (this.root.scrollTop > 0) this.isFollowing = false;
    };
    this.root.addEventListener("wheel", ({ deltaX, deltaY }) => {
      if (-deltaY > Math.abs(deltaX)) letGo();
    }, { passive: true });
    this.root.addEventListener("keydown", (event) => {
      if (UPWARD_KEYS.has(event.key)) letGo();
      if (event.key !== "End") return;
      event.preventDefault();
      this.follow();
      changed();
    });
    this.root.addEventListener("scroll", changed, { passive: true });
    new ResizeObserver(changed).observe(this.root);
  }

  follow() {
    this.isFollowing = true;
    this.#top = this.root.scrollTop;
  }

  /** For other lines than before: the end if it follows, or else the start. */
  rewind() {
    this.root.scrollTop = this.#top = 0;
    this.#shifted = this.#store.shifted;
  }

  draw() {
    const { root } = this;
    const { shown, shifted, longest, pattern } = this.#store;
    const { scrollTop, scrollHeight, clientHeight } = root;
    const isAtEnd = scrollHeight - clientHeight - scrollTop < 2;
    if (scrollTop < this.#top && !isAtEnd) this.isFollowing = false;
    if (scrollTop > this.#top && isAtEnd) this.isFollowing = true;

    const end = Math.max(0, shown.length * ROW - clientHeight);
    const top = this.isFollowing ? end : Math.min(end, Math.max(0, scrollTop - (shifted - this.#shifted) * ROW));
    const first = Math.max(0, Math.floor(top / ROW) - SPARE);
    const visible = shown.slice(first, Math.ceil((top + clientHeight) / ROW) + SPARE);
    this.#sizer.style.height = `${shown.length * ROW}px`;
    this.#sizer.style.setProperty("--longest", `${Math.min(longest, MOST_SHOWN)}ch`);
    this.#rows.style.top = `${first * ROW}px`;
    render(this.#rows, visible.map((line) => row(line, pattern)));
    // Setting it needlessly would cut a smooth scroll short.
    if (this.isFollowing) root.scrollTop = root.scrollHeight;
    else if (shifted !== this.#shifted) root.scrollTop = top;
    [this.#top, this.#shifted] = [root.scrollTop, shifted];
  }
}
