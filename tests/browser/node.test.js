// The pages about the node, and the shell around them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { HOLD, job, listedPlugin, serve, shell } from "./daemon.js";
import {
  assertNotInjected, becomes, button, hasFocus, HOSTILE, link, region, setUp, shows, survey,
} from "./support.js";

const files = await serve((_, response) => response.end(Buffer.alloc(3 << 20)));
const { daemon, open } = setUp({ settings: `serve.slots = 1\n${listedPlugin(files)}`, hasGpus: true });
const tile = (page, name) => page.getByRole("group", { name, exact: true });
const row = (page, text) => page.getByRole("row").filter({ hasText: text });
const answer = (page, path, reply) => page.route(daemon.origin + path, (route) => route.fulfill(reply));

test("a new node's pages say that they are empty", async () => {
  const page = await open("#/cache");
  await shows(page.getByRole("main"), "No resources", "No images");
  await button(page, "Prune…").click();
  await shows(page.getByRole("main"), "There is nothing to prune");
  await survey(page, "cache-empty");
  await link(page, "Overview").click();
  await shows(region(page, "Recent jobs"), "No jobs yet");
  await page.goto(`${daemon.origin}/dashboard/#/nowhere`);
  await shows(page.getByRole("main"), "no such page");
});

test("the overview shows slots, the queue, charts, and jobs by pages", async () => {
  const ids = [];
  for (let count = 0; count < 12; count++) ids.push(await daemon.submit(job(shell("main", HOLD))));
  const page = await open();
  await shows(tile(page, "Slots"), "1 of 1 in use");
  await shows(tile(page, "Queue"), "11 waiting");
  await shows(region(page, "GPU 1 · Stand-in 48"), "of 48 GiB");
  await shows(region(page, "CPU"), /\d+%/);
  await shows(region(page, "Memory"), /\d+% [\d.]+ .iB of [\d.]+ GiB/);
  const chart = page.getByRole("img", { name: "Memory in use over time" });
  assert.match(await chart.locator(".line").getAttribute("d"), /^M[\d. L]+h0/);
  await chart.hover();
  await shows(region(page, "Memory"), /at \d\d:\d\d:\d\d/);
  await shows(region(page, "Doctor"), /\d+ checks passed/);
  await survey(page, "overview");

  const listed = () => region(page, "Recent jobs").getByRole("link").allInnerTexts();
  const newestFirst = ids.toReversed().map((id) => id.slice(0, 12));
  await becomes(listed, newestFirst.slice(0, 10));
  await button(page, "Older").click();
  await becomes(listed, newestFirst.slice(10));
  await shows(row(page, newestFirst[10]), "Queued");
  await shows(row(page, newestFirst[11]), "Running");
  assert.equal(await button(page, "Older").isDisabled(), true);
  await button(page, "Newer").click();
  await becomes(listed, newestFirst.slice(0, 10));
});

test("the doctor checks again, and shows a failure first, with its fix", async () => {
  const page = await open();
  const first = await daemon.call("GET", "/node/doctor");
  await region(page, "Doctor").getByText("checks passed").click();
  await becomes(() => region(page, "Doctor").getByRole("listitem").count(), first.checks.length);
  await shows(region(page, "Doctor"), /Engine Passed \w+ at /);
  await button(page, "Check again").click();
  await becomes(async () => {
    const shown = await region(page, "Doctor").locator("time").getAttribute("datetime");
    return Date.parse(shown) > first.checkedAt;
  }, true);

  const failure = { name: "x", title: "Disk", status: "fail", detail: "It is full", fix: "run `berth prune`" };
  await answer(page, "/node/doctor", { json: { ...first, fitness: "unfit", checks: [...first.checks, failure] } });
  await button(page, "Check again").click();
  await shows(region(page, "Doctor"), /Unfit for jobs Checked just now Disk Failed It is full Fix: run berth prune/);
});

test("plugins show their grants, calls and traps", async () => {
  const resources = [{ type: "listed", die: "trap", target: "/data" }];
  await daemon.ended(await daemon.submit(job(shell("main", "true", { args: { resources } }))));
  const page = await open("#/plugins");
  await shows(row(page, "resource listed"), "On", `http ${files}`, / [1-9]\d* 1\s*$/);
  await shows(row(page, "resource HF"), "https://huggingface.co", "HF_TOKEN not granted");
  await survey(page, "plugins");
});

test("pruning shows what would go, and removes it only when told to", async () => {
  const spec = { type: "listed", name: HOSTILE, files: [{ path: "weights", url: `${files}/weights`, size: 3 << 20 }] };
  await daemon.berth("resource", "pull", JSON.stringify(spec));
  const page = await open("#/cache");
  await shows(row(page, HOSTILE), "Idle", "3 MiB");
  await assertNotInjected(page);
  await survey(page, "cache");
  await button(page, "Prune…").click();
  await shows(page.getByRole("dialog"), "would remove 1 resource", "free 3 MiB", HOSTILE);
  await survey(page, "prune");
  await button(page, "Cancel").click();
  await becomes(() => button(page, "Prune…").isEnabled(), true);
  assert.equal((await daemon.call("GET", "/cache")).resources.length, 1);
  await button(page, "Prune…").click();
  await button(page, "Prune").click();
  await shows(page.getByRole("main"), "Removed 1 resource", "freed 3 MiB", "No resources");
  assert.deepEqual((await daemon.call("GET", "/cache")).resources, []);
});

test("workers show their rate and cost, summed by currency", async () => {
  const worker = {
    name: "h100-a", profile: "big", provider: "runpod", state: "running", attached: true, gpu: "H100", gpuCount: 2,
    region: "EU-RO-1", url: "https://worker.example", currency: "USD", hourlyRate: 5.38, cost: 12.345, note: null,
    createdAt: Date.now() - 8_300_000, lastActivityAt: Date.now(),
  };
  const workers = [
    worker,
    { ...worker, name: "h100-b", state: "stopped", hourlyRate: 0.014, cost: 1, url: "javascript:window.hacked=1" },
    { ...worker, name: "a100", state: "terminated", currency: "EUR", hourlyRate: 0, cost: 3, url: null, note: HOSTILE },
  ];
  const page = await open("#/workers", { prepare: (tab) => answer(tab, "/workers", { json: workers }) });
  await shows(row(page, "h100-a"), "Running Attached", "2 × H100", "$5.38 $12.35");
  await shows(row(page, "a100"), "Terminated", HOSTILE);
  await shows(tile(page, "Hourly rate"), "$5.394");
  await shows(tile(page, "Cost so far"), "$13.35 + €3.00");
  assert.deepEqual(await page.getByRole("table").getByRole("link").allInnerTexts(), [worker.url]);
  await assertNotInjected(page);
  await survey(page, "workers");
  workers.length = 0;
  await page.reload();
  await shows(page.getByRole("main"), "No workers", "berth worker provision");
});

test("a page says why it cannot be read, and a banner that the node drains", async () => {
  const prepare = (tab) => answer(tab, "/plugins", { status: 500, json: { error: "the database is locked" } });
  const page = await open("#/plugins", { prepare, expected: /500/ });
  await shows(page.getByRole("alert"), "the database is locked");
  await answer(page, "/node/status", { json: { ...(await daemon.call("GET", "/node/status")), draining: true } });
  await link(page, "Cache").click();
  await shows(page.locator(".banner"), "The node is draining");
});

test("the theme follows the system until it is toggled, and the choice is kept", async () => {
  const page = await open("#/", { colorScheme: "dark" });
  const isDark = () => page.evaluate(() => {
    return Number(/\d+/.exec(getComputedStyle(document.documentElement).backgroundColor)) < 128;
  });
  assert.equal(await isDark(), true);
  await page.emulateMedia({ colorScheme: "light" });
  assert.equal(await isDark(), false);
  await button(page, "Use the dark theme").click();
  await page.reload();
  await button(page, "Use the light theme").waitFor();
  assert.equal(await isDark(), true);
});

test("a hidden tab asks nothing, and a refresh keeps the focus", async () => {
  const page = await open("#/", { prepare: (tab) => tab.clock.install() });
  await shows(tile(page, "Slots"), "0 of 1");
  const focused = region(page, "Recent jobs").getByRole("link").first();
  const kept = await focused.elementHandle();
  await focused.focus();
  // A headless tab is never hidden, so the page is only told that it is.
  const setHidden = (value) => page.evaluate((hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
    const real = window.fetch;
    window.asked = 0;
    window.fetch = (...args) => (window.asked++, real(...args));
  }, value);
  await setHidden(true);
  const id = await daemon.submit(job(shell("main", HOLD)));
  await page.clock.runFor(10_000);
  assert.equal(await page.evaluate(() => window.asked), 0);
  await setHidden(false);
  await link(page, id.slice(0, 12)).waitFor();
  assert.equal(await hasFocus(kept), true);
});
