// The log view, with many lines, odd lines, and a daemon that goes away.

import assert from "node:assert/strict";
import { test } from "node:test";
import { HOLD, job, shell } from "./daemon.js";
import { becomes, button, region, setUp, shows, survey } from "./support.js";

const { daemon, open } = setUp();
const texts = (page) => page.locator(".row-text").allTextContents();
const count = (page) => page.locator(".log-count").innerText();
const isFollowing = async (page) => (await button(page, "Follow").getAttribute("aria-pressed")) === "true";

/** The first and the last line that are in sight. */
const inSight = (page) => page.getByRole("log").evaluate((log) => {
  const { top } = log.getBoundingClientRect();
  const isInSight = (row) => {
    const middle = row.getBoundingClientRect().top + row.offsetHeight / 2;
    return middle > top && middle < top + log.clientHeight;
  };
  const rows = [...log.querySelectorAll(".row-text")].filter(isInSight);
  return { first: rows[0]?.textContent, last: rows.at(-1)?.textContent };
});

test("100,000 lines stay out of the document, filter, and follow until the reader goes up", async () => {
  const script = `seq 100000 | sed 's/^/Line /'; ${HOLD}; seq 100001 205000 | sed 's/^/Line /'`;
  const id = await daemon.submit(job(shell("many", script)));
  const page = await open(`#/jobs/${id}`);
  await becomes(() => count(page), "100,000 lines");
  assert.equal((await inSight(page)).last, "Line 100000");
  assert.ok((await page.locator("*").count()) < 1000);

  const filter = page.getByLabel("Filter by text");
  const wanted = Array.from({ length: 100_000 }, (_, at) => `Line ${at + 1}`).filter((it) => it.includes("e 7777"));
  await filter.fill("LINE 7777");
  await becomes(() => texts(page), wanted);
  assert.equal(await count(page), "11 of 100,000 lines");
  assert.equal(await page.locator("mark").first().innerText(), "Line 7777");
  await survey(page, "logs");
  await filter.fill("Line .*(");
  await shows(region(page, "Logs"), "No line matches");
  await filter.fill("");
  await becomes(async () => (await inSight(page)).last, "Line 100000");

  await page.getByRole("log").evaluate((log) => log.scrollTo(0, log.scrollHeight / 2));
  await becomes(() => isFollowing(page), false);
  await becomes(async () => (await inSight(page)).first, "Line 50001");
  await daemon.release(id);
  await becomes(() => count(page), "194,999 lines · 10,001 older ones dropped");
  await shows(region(page, "Logs"), "Keeps up to 200,000 lines and 32 MiB");
  assert.equal((await inSight(page)).first, "Line 50001");
  await button(page, "Follow").click();
  await becomes(async () => (await inSight(page)).last, "Line 205000");
  await page.getByRole("log").hover();
  await page.mouse.wheel(0, -300);
  await becomes(() => isFollowing(page), false);
});

test("lines show as a terminal would leave them, and filter by op and stream", async () => {
  const odd = String.raw`printf '\033[1;31mred\033[0m \033]0;title\007text\n10%%\r50%%\r\033[K100%%\nwindows\r\n'`;
  const id = await daemon.submit(job(shell("odd", odd), shell("both", "echo out; echo err >&2")));
  const page = await open(`#/jobs/${id}`);
  await shows(region(page, "Logs"), "Ended");
  await page.getByLabel("Filter by op").selectOption("odd");
  await becomes(() => texts(page), ["red text", "100%", "windows"]);
  await page.getByLabel("Filter by op").selectOption("both");
  await page.getByLabel("Filter by stream").selectOption("stdout");
  await becomes(() => texts(page), ["out"]);
  await page.getByLabel("Filter by stream").selectOption("stderr");
  await becomes(() => texts(page), ["err"]);
});

test("a progress bar is one row, which changes as the bar does", async () => {
  const bar = String.raw`printf 'first\n\r10%%\r50%%'; until [ -e /tmp/go ]; do sleep 0.1; done; printf '\r100%%\nlast\n'`;
  const id = await daemon.submit(job(shell("bar", bar)));
  const page = await open(`#/jobs/${id}`);
  await becomes(() => texts(page), ["first", "50%"]);
  await daemon.release(id);
  await becomes(() => texts(page), ["first", "100%", "last"]);
});

test("very long lines are cut on the page, searched in full, and capped", async () => {
  const script = "head -c 999994 /dev/zero | tr '\\0' x > /tmp/x; for n in $(seq 34); do cat /tmp/x; echo needle; done";
  const page = await open(`#/jobs/${await daemon.submit(job(shell("long", script)))}`);
  await becomes(() => count(page), "31 lines · 3 older ones dropped");
  assert.equal((await texts(page))[0], `${"x".repeat(2000)} … 998,000 more characters`);
  await survey(page, "logs-long");
  await page.getByLabel("Filter by text").fill("needle");
  await becomes(async () => (await texts(page))[0], `999,974 characters … ${"x".repeat(20)}needle`);
});

test("a daemon that is down shows a banner, and its return doubles no line", async () => {
  const id = await daemon.submit(job(shell("first", "echo one"), shell("second", `echo two; ${HOLD}; echo two`)));
  const page = await open(`#/jobs/${id}`, { expected: /net::ERR_/ });
  await becomes(() => texts(page), ["one", "two"]);
  await daemon.stop();
  await shows(page.locator(".banner"), "The daemon does not answer");
  await shows(region(page, "Logs"), "Reconnecting");
  await survey(page, "down");
  await daemon.start();
  await becomes(() => page.locator(".banner").innerText(), "");
  await shows(region(page, "Logs"), "Live");
  await daemon.release(id);
  await shows(region(page, "Logs"), "Ended");
  await shows(page.locator(".heading"), "Succeeded");
  assert.deepEqual(await texts(page), ["one", "two", "two"]);
});
