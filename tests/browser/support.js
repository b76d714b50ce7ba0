// Chromium beside a daemon. Any test fails if its page logs an error or breaks the content security policy.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";
import { after, afterEach, before } from "node:test";
import { Daemon, eventually, PATIENCE } from "./daemon.js";

const tools = process.env.BERTH_TEST_TOOLS ?? assert.fail("BERTH_TEST_TOOLS must name the folder of the test tools");
const { chromium } = createRequire(join(tools, "browser/"))("playwright-core");
const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);

export const WIDE = { width: 1280, height: 900 };
export const NARROW = { width: 360, height: 740 };
export const HOSTILE = "<img src=x onerror=window.hacked=1><script>window.hacked=1</script>";

/** Sets up a file's tests. `open` gives a tab that is signed in, unless `signedIn` is false. */
export function setUp({ settings = "", hasGpus = false } = {}) {
  const daemon = new Daemon();
  const [contexts, faults] = [[], []];
  let browser;

  before(async () => {
    assert.ok(executablePath, "found no chromium on PATH");
    const env = { ...process.env, LD_PRELOAD: await daemon.compile("tests/browser/steady-network.c") };
    browser = await chromium.launch({ executablePath, env });
    await daemon.configure(settings, hasGpus);
    await daemon.start();
  });
  afterEach(async () => {
    const found = faults.splice(0);
    for (const context of contexts.splice(0)) await context.close();
    faults.length = 0;
    await daemon.stopJobs();
    assert.deepEqual(found, []);
  });
  after(async () => {
    await browser?.close();
    await daemon.remove();
  });

  /** Chromium itself logs each request that fails; `expected` matches those that the test brings about. */
  async function open(hash = "#/", { signedIn = true, expected, prepare, ...options } = {}) {
    const context = await browser.newContext({ viewport: WIDE, reducedMotion: "reduce", ...options });
    contexts.push(context);
    context.setDefaultTimeout(PATIENCE);
    const page = await context.newPage();
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => {
      const isFault = ["error", "warning"].includes(message.type()) && !expected?.test(message.text());
      if (isFault) faults.push(`${message.text()} (${message.location().url})`);
    });
    await page.addInitScript(() => addEventListener("securitypolicyviolation", (event) => {
      console.error(`${event.violatedDirective} was violated`);
    }));
    await prepare?.(page);
    // A link would lead through the overview, whose doctor adds an image to the cache.
    const keep = (token) => sessionStorage.setItem("berth.token", token);
    const signIn = signedIn ? await page.addInitScript(keep, daemon.token) : undefined;
    await page.goto(`${daemon.origin}/dashboard/${hash}`);
    await signIn?.dispose();
    return page;
  }
  return { daemon, open };
}

export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const link = (page, name) => page.getByRole("link", { name, exact: true });

/** Waits until the text of an element, with its white space folded, has each of `wanted`. */
export function shows(locator, ...wanted) {
  return eventually(async () => {
    const text = (await locator.innerText()).replace(/\s+/g, " ");
    for (const it of wanted) {
      assert.ok(typeof it === "string" ? text.includes(it) : it.test(text), `wanted ${it} in: ${text.slice(0, 3000)}`);
    }
  });
}

/** Waits until `read` gives `wanted`. */
export const becomes = (read, wanted) => eventually(async () => assert.deepEqual(await read(), wanted));

export const hasFocus = (locator) => locator.evaluate((element) => element === document.activeElement);

export async function assertNotInjected(page) {
  assert.equal(await page.locator("main :is(script, img)").count(), 0);
  assert.equal(await page.evaluate(() => window.hacked), undefined);
}

/** Checks that the page fits a narrow window. With BERTH_SCREENSHOTS it is also saved: light, dark and narrow. */
export async function survey(page, name) {
  const folder = process.env.BERTH_SCREENSHOTS;
  const save = (look) => folder && page.screenshot({ path: join(folder, `${name}-${look}.png`), fullPage: true });
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
  assert.equal(await overflow(), false, `${name} scrolls sideways`);
  await save("light");
  await page.emulateMedia({ colorScheme: "dark" });
  await save("dark");
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize(NARROW);
  await save("narrow");
  assert.equal(await overflow(), false, `${name} scrolls sideways in a narrow window`);
  await page.setViewportSize(WIDE);
}
