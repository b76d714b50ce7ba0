// A job's page, and submitting one.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, HOLD, job, listedPlugin, serve, shell } from "./daemon.js";
import {
  assertNotInjected, becomes, button, hasFocus, HOSTILE, link, region, setUp, shows, survey,
} from "./support.js";

const MIB = 1 << 20;
let finishDownload;
const files = await serve((_, response) => {
  response.writeHead(200, { "content-length": 4 * MIB }).write(Buffer.alloc(2 * MIB));
  finishDownload = () => response.end(Buffer.alloc(2 * MIB));
});
const { daemon, open } = setUp({ settings: listedPlugin(files) });
const op = (page, id) => page.locator(".op").filter({ has: page.getByText(id, { exact: true }) });
const heading = (page) => page.locator(".heading");
const idIn = (page) => /#\/jobs\/(\w+)$/.exec(page.url())?.[1];

test("a job shows its download, graph, probes, timeline and results as it goes", async () => {
  const resources = [{
    type: "listed", name: "weights", target: "/model", files: [{ path: "w", url: `${files}/w`, size: 4 * MIB }],
  }];
  const health_checks = [{ type: "http", method: "GET", path: "/ready", expected_status: 200 }];
  const api = `httpd -p 8000 -h /tmp; echo listening; ${HOLD}; touch /tmp/ready; sleep 600`;
  const id = await daemon.submit(job(
    shell("prepare", "echo size=$(wc -c < /model/w)", { args: { resources }, results: { size: "(?<=size=)\\d+" } }),
    shell("api", api, { args: { expose: [{ port: 8000, health_checks }] }, execution: { group: "serve" } }),
    shell("client", "echo asking; sleep 600", { execution: { group: "serve", depends_on: ["api"] } }),
    shell("report", "true"),
  ));
  const page = await open(`#/jobs/${id}`);
  await shows(region(page, "Downloads"), "weights", "2 MiB of 4 MiB");
  assert.equal(await page.getByRole("progressbar", { name: "weights" }).getAttribute("aria-valuenow"), "50");
  await survey(page, "job-downloading");
  finishDownload();

  await shows(region(page, "Endpoints"), "api · port 8000", "Offline", /Last probe: .*404/);
  await shows(op(page, "prepare"), "Succeeded");
  await shows(op(page, "client"), "Waiting", "Waits for api");
  await shows(region(page, "Results"), "size", String(4 * MIB));
  await daemon.release(id);
  await shows(region(page, "Endpoints"), "Online");
  await shows(op(page, "client"), "Running");
  await shows(region(page, "Timeline"), /prepare Download \d.* Start \d.* Run \d.* api .*First healthy probe \d/);
  const colour = (name) => op(page, name).evaluate((element) => getComputedStyle(element).borderColor);
  assert.equal(new Set(await Promise.all(["prepare", "api", "report"].map(colour))).size, 3);
  const [first, second] = [await op(page, "api").boundingBox(), await op(page, "client").boundingBox()];
  assert.ok(second.x > first.x + first.width);
  assert.equal(await region(page, "Ops").locator(".edges").count(), 1);
  await survey(page, "job");
});

test("an op and a group with odd names restart, and an ended job runs again", async () => {
  const [name, group] = ["a/b?c#%d", "x/y?"];
  const script = "echo began; sleep 600";
  const owner = "GmaDrppBC7P5ARKV8g3djiwP89vz1jLK23V2GBjuAEGB";
  const ops = [name, ".."].map((it) => shell(it, script, { execution: { group } }));
  const id = await daemon.submit(job(...ops), "a test", { owner });
  const page = await open(`#/jobs/${id}`);
  const starts = async () => (await page.locator(".row-op").allInnerTexts()).toSorted();
  await becomes(starts, ["..", name]);
  // A browser would resolve the dots, and so restart the whole group.
  await button(page, "Restart ..").click();
  await button(page, "Restart").click();
  await shows(page.getByRole("alert"), "Nothing was restarted");
  await button(page, `Restart ${name}`).click();
  await button(page, "Restart").click();
  await becomes(starts, ["..", name, name]);
  await button(page, `Restart the group ${group}`).click();
  await button(page, "Restart").click();
  await becomes(starts, ["..", "..", name, name, name]);

  await button(page, "Stop").click();
  await button(page, "Cancel").click();
  assert.equal((await daemon.progress(id)).outcome, null);
  await button(page, "Stop").click();
  await button(page, "Stop the job").click();
  await shows(heading(page), "Stopped");
  assert.equal(await page.getByRole("button", { name: "Restart" }).count(), 0);

  await button(page, "Run again").click();
  await eventually(() => assert.notEqual(idIn(page), id));
  await shows(heading(page), "From a test");
  const definitionOf = (it) => daemon.call("GET", `/job/${it}/job-definition`);
  assert.deepEqual(await definitionOf(idIn(page)), await definitionOf(id));
  assert.equal((await daemon.progress(idIn(page))).owner, owner);
  await daemon.call("POST", `/jobs/${idIn(page)}/stop?kill=true`);
  await daemon.ended(idIn(page));
});

test("HTML in ids, logs, results, errors and the source stays text", async () => {
  const id = await daemon.submit(job(
    shell(HOSTILE, ["echo", HOSTILE], { results: { [HOSTILE]: "<img.*" } }),
    shell("fails", "exit 3"),
    shell("broken", [HOSTILE]),
  ), HOSTILE);
  const page = await open(`#/jobs/${id}`);
  await shows(heading(page), "Failed", `From ${HOSTILE}`);
  await shows(page.getByRole("alert"), "fails: It exited with code 3", `broken: `, HOSTILE);
  await shows(op(page, "fails"), "Exit code 3", "Failed");
  for (const name of ["Ops", "Timeline"]) await shows(region(page, name), HOSTILE);
  await shows(page.locator(".matches"), HOSTILE);
  await shows(page.locator(".row-text").first(), HOSTILE);
  await assertNotInjected(page);
  await survey(page, "job-failed");
  await link(page, "Overview").click();
  await shows(region(page, "Recent jobs"), HOSTILE);
  await shows(region(page, "GPU"), "No GPU");
  await assertNotInjected(page);
  await survey(page, "overview-no-gpu");
});

test("a job of `berth run` is shown but not steered, and an unknown one is named so", async (context) => {
  writeFileSync(join(daemon.home, "job.json"), JSON.stringify(job(shell("main", "echo beside; sleep 600"))));
  const running = daemon.spawn("run", "job.json");
  context.after(() => running.kill() && once(running, "exit"));
  const isIt = ({ source }) => source.endsWith("job.json");
  const id = await eventually(async () => (await daemon.call("GET", "/jobs")).find(isIt).id);
  const page = await open(`#/jobs/${id}`, { expected: /404/ });
  await shows(page.getByRole("main"), "cannot be steered", "Running", "beside");
  assert.equal(await page.getByRole("button", { name: /Stop|Restart|Run again/ }).count(), 0);
  await page.goto(`${daemon.origin}/dashboard/#/jobs/${"a".repeat(32)}`);
  await shows(page.getByRole("main"), "This node has no such job");
});

test("a pasted job's errors are shown at their lines, and its text is never lost", async () => {
  const comments = "# a comment\n".repeat(60);
  const text = `${comments}ops:\n  - type: container/run\n    id: hello\n    args: {cmd: echo 🚢, image: [1]}\n`;
  const page = await open("#/submit", { expected: /400/ });
  const area = page.getByLabel("Job definition");
  await survey(page, "submit-empty");
  await area.fill(text);
  await page.getByRole("button", { name: /Error at line 64/ }).click();
  assert.equal(await area.evaluate((it) => it.selectionStart), text.indexOf("image"));
  assert.equal(await hasFocus(area), true);
  await becomes(() => page.locator(".gutter .bad").allInnerTexts(), ["64"]);
  await button(page, "Submit").click();
  await shows(page.getByRole("alert"), "not submitted");
  await survey(page, "submit");
  await link(page, "Cache").click();
  await link(page, "Submit").click();
  await page.reload();
  assert.equal(await area.inputValue(), text);

  await area.fill(text.replace("[1]", "local/busybox:1"));
  await shows(region(page, "Problems"), "Valid");
  await button(page, "Submit").click();
  await shows(heading(page), "Succeeded", "From dashboard");
  await shows(page.getByRole("log"), "🚢");
});

test("a job is submitted with its terms, and stopped, with the keyboard alone", async () => {
  const page = await open();
  const { keyboard } = page;
  async function tabTo(target) {
    await target.waitFor();
    for (let presses = 0; !(await hasFocus(target)); presses++) {
      assert.ok(presses < 40, `Tab never reaches ${target}`);
      await keyboard.press("Tab");
    }
    assert.equal(await target.evaluate((element) => getComputedStyle(element).outlineStyle), "solid");
  }
  await page.getByRole("navigation").waitFor();
  await keyboard.press("Tab");
  assert.equal(await hasFocus(link(page, "Skip to the content")), true);
  await keyboard.press("Enter");
  assert.equal(await hasFocus(page.getByRole("main")), true);
  await tabTo(link(page, "Submit a job"));
  await keyboard.press("Enter");
  await tabTo(page.getByLabel("Job definition"));
  await keyboard.insertText(JSON.stringify(job(shell("main", "seq 500; sleep 600"))));
  await tabTo(page.getByLabel("Timeout in seconds"));
  await keyboard.type("300");
  await tabTo(page.getByLabel("Stop at the first failed op"));
  await keyboard.press("Space");
  const [sent] = await Promise.all([page.waitForRequest(/\/jobs\?source/), keyboard.press("Control+Enter")]);
  assert.match(sent.url(), /failFast=true&timeout=300$/);

  await shows(page.getByRole("log"), "500");
  await tabTo(button(page, "Stop"));
  await keyboard.press("Enter");
  assert.equal(await hasFocus(button(page, "Cancel")), true);
  await keyboard.press("Escape");
  assert.equal(await hasFocus(button(page, "Stop")), true);
  await keyboard.press("Enter");
  await tabTo(button(page, "Stop the job"));
  await keyboard.press("Enter");
  await shows(heading(page), "Stopped");
  assert.equal(await hasFocus(page.getByRole("main")), true);
  await tabTo(page.getByRole("log"));
  await keyboard.press("Home");
  await becomes(() => page.locator(".row-text").first().innerText(), "1");
});
