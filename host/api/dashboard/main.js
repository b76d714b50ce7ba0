// The shell: navigation, banners, and the page that the address names.

import { connection, daemonIsReachable, get, isSignedIn, setToken } from "./api.js";
import { cachePage } from "./cache.js";
import { h, make, render } from "./dom.js";
import { Feed } from "./feed.js";
import { icon } from "./icons.js";
import { jobPage } from "./job.js";
import { overviewPage } from "./overview.js";
import { button, empty, heading, notice } from "./parts.js";
import { pluginsPage } from "./plugins.js";
import { redeem, signInPage, takeCode } from "./sign-in.js";
import { forgetDraft, submitPage } from "./submit.js";
import { isDark, systemIsDark, toggleTheme } from "./theme.js";
import { workersPage } from "./workers.js";

/** @import {IconName} from "./icons.js" */
/** @import {Page, Status} from "./types.js" */

/** @type {{hash: string, title: string, icon: IconName, show: (page: Page) => void, isForAdmins?: true}[]} */
const PAGES = [
  { hash: "#/", title: "Overview", icon: "overview", show: overviewPage },
  { hash: "#/submit", title: "Submit", icon: "plus", show: submitPage },
  { hash: "#/plugins", title: "Plugins", icon: "plugin", show: pluginsPage, isForAdmins: true },
  { hash: "#/cache", title: "Cache", icon: "cache", show: cachePage, isForAdmins: true },
  { hash: "#/workers", title: "Workers", icon: "cloud", show: workersPage, isForAdmins: true },
];

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const main = make("main", { id: "main", tabindex: -1 });
let shown = new AbortController();
/** @type {Feed<Status> | undefined} */
let status;
/** The last status of this sign-in, which says who that is. @type {Status | undefined} */
let viewer;

const currentHash = () => (location.hash.length > 1 ? location.hash : "#/");

function signOut() {
  setToken("");
  forgetDraft();
  show();
}

/** The fragment is the route, so the link must not be followed. @param {Event} event */
function skip(event) {
  event.preventDefault();
  main.focus();
}

function drawShell() {
  viewer = isSignedIn() ? status?.value ?? viewer : undefined;
  const links = PAGES.filter(({ isForAdmins }) => !isForAdmins || viewer?.admin).map(({ hash, title, icon: name }) =>
    h("a", { href: hash, "aria-current": hash === currentHash() && "page" }, icon(name), title));
  const theme = isDark() ? "Use the light theme" : "Use the dark theme";
  const switchTheme = () => {
    toggleTheme();
    drawShell();
  };
  const isDown = !daemonIsReachable();
  render(app,
    h("a.skip", { href: "#main", onclick: skip }, "Skip to the content"),
    h("header.top", {}, h("div.top-inner", {},
      h("div.brand", {}, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Berth"),
      isSignedIn() && h("nav", { "aria-label": "Pages" }, links),
      h("div.actions", {},
        button(icon(isDark() ? "sun" : "moon"), switchTheme, { class: "quiet", "aria-label": theme, title: theme }),
        viewer && viewer.user !== "operator" && h("span.muted", {}, viewer.user),
        isSignedIn() && button([icon("leave"), "Sign out"], signOut, { class: "quiet" })))),
    h("div.banner", { role: "status" }, isSignedIn() && [
      isDown && notice("warn", h("strong", {}, "The daemon does not answer. "),
        "This page shows what it last knew, and keeps trying."),
      !isDown && status?.value?.draining && notice("warn", h("strong", {}, "The node is draining. "),
        "No more jobs start, and the daemon exits when the running ones end."),
    ]),
    main);
}

/** Gives the page's title. @param {Page} page */
function route(page) {
  const known = PAGES.find(({ hash }) => hash === currentHash());
  const job = /^#\/jobs\/([\w-]+)$/.exec(location.hash)?.[1];
  if (known) known.show(page);
  else if (job) jobPage(page, job);
  else {
    const home = h("a", { href: "#/" }, "Go to the overview");
    render(page.root, heading("Not found", ""), h("div.card", {}, empty("info", "There is no such page", home)));
  }
  return known?.title ?? (job ? `Job ${job.slice(0, 8)}` : "Not found");
}

/** @param {string} [trouble] Why the viewer must sign in. */
function show(trouble = "") {
  const isFirst = !main.firstChild;
  shown.abort();
  shown = new AbortController();
  // A root of its own, so that a late answer to the last page draws nothing here.
  const page = { root: make("div", { class: "page" }), signal: shown.signal };
  main.replaceChildren(page.root);
  if (isSignedIn()) status = new Feed(page.signal, (signal) => get("/node/status", signal), 3000, drawShell);
  drawShell();
  if (!isSignedIn()) signInPage(page, trouble, show);
  document.title = `${isSignedIn() ? route(page) : "Sign in"} · Berth`;
  if (isFirst) return;
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function arrive() {
  const code = takeCode();
  if (code === undefined) return show();
  viewer = undefined;
  forgetDraft();
  show(await redeem(code));
}

/** Whoever signs in next may be someone else, and a draft may hold passwords. */
function loseSignIn() {
  forgetDraft();
  show("The node no longer takes this tab's token.");
}

addEventListener("hashchange", arrive);
connection.addEventListener("reach", drawShell);
connection.addEventListener("refused", loseSignIn);
systemIsDark.addEventListener("change", drawShell);
await arrive();
