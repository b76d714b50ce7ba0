// Signing in, and what keeps jobs away from the dashboard.

import assert from "node:assert/strict";
import { get } from "node:http";
import { test } from "node:test";
import { eventually, job, shell } from "./daemon.js";
import { becomes, button, region, setUp, shows, survey } from "./support.js";

const { daemon, open } = setUp();
const STRANGER = { signedIn: false, expected: /401/ };
const title = (page) => page.getByRole("heading", { level: 1 });

/** Names under `localhost` are loopback to a browser, but not to every resolver. */
function statusAt(port, host, path) {
  return new Promise((resolve, reject) => {
    const answered = (response) => resolve(response.resume().statusCode);
    get({ host: "127.0.0.1", port, path, headers: { host }, agent: false }, answered).on("error", reject);
  });
}

async function serviceUrl() {
  const health_checks = [{ type: "http", method: "GET", path: "/", expected_status: 200 }];
  const script = "echo '<title>A job</title>Hello' > /tmp/index.html; httpd -f -p 80 -h /tmp";
  const id = await daemon.submit(job(shell("web", script, { args: { expose: [{ port: 80, health_checks }] } })));
  await becomes(async () => (await daemon.progress(id)).endpoints[0]?.status, "ONLINE");
  return { id, url: new URL((await daemon.progress(id)).endpoints[0].url) };
}

test("the daemon's link signs in once, and leaves no trace but the tab's token", async () => {
  const { hash } = new URL(daemon.firstLink);
  const page = await open(hash, { signedIn: false });
  await shows(title(page), "Overview");
  assert.equal(page.url(), `${daemon.origin}/dashboard/#/`);
  const kept = await page.evaluate(() => [Object.values(sessionStorage), localStorage.length]);
  assert.deepEqual([kept, await page.context().cookies()], [[[daemon.token], 0], []]);
  await page.reload();
  await shows(title(page), "Overview");

  const second = await open(hash, STRANGER);
  await shows(second.getByRole("alert"), "That link has been used");
  assert.equal(await second.evaluate(() => sessionStorage.length), 0);
  await survey(second, "sign-in");
  // Only the fragment changes, so the page is not loaded again.
  await second.goto(await daemon.newLink());
  await shows(title(second), "Overview");
  assert.doesNotMatch(second.url(), /code/);
});

test("a pasted token leads to the page that was asked for, and signing out forgets it and the draft", async () => {
  const page = await open("#/submit", STRANGER);
  const field = page.getByLabel("paste your token");
  for (const wrong of ["ключ", "wrong", daemon.token]) {
    await field.fill(` ${wrong} `);
    await field.press("Enter");
    if (wrong !== daemon.token) await shows(page.getByRole("alert"), "refused that token");
  }
  await page.getByLabel("Job definition").fill("password: secret");
  await button(page, "Sign out").click();
  await shows(title(page), "Sign in");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("a token that is no longer taken leads back to signing in, and its draft is forgotten", async () => {
  const page = await open("#/submit", { expected: /401/ });
  await page.getByLabel("Job definition").fill("password: secret");
  await page.evaluate(() => sessionStorage.setItem("berth.token", "stale"));
  await page.reload();
  await shows(page.getByRole("main"), "Sign in to Berth", "no longer takes");
  assert.equal(await page.evaluate(() => sessionStorage.getItem("berth.draft")), null);
});

test("the dashboard is neither at a job's URL nor on the ingress", async () => {
  const { id, url } = await serviceUrl();
  const api = new URL(daemon.origin);
  assert.equal(await statusAt(api.port, api.host, "/dashboard/"), 200);
  assert.equal(await statusAt(url.port, url.host, "/"), 200);
  assert.equal(await statusAt(url.port, `${id}.localhost:${url.port}`, "/"), 200, "the node's routes are there");
  for (const host of [url.host, `${id}.localhost:${url.port}`, `127.0.0.1:${url.port}`, api.host]) {
    for (const path of ["/dashboard/", "/dashboard/main.js"]) {
      assert.equal(await statusAt(url.port, host, path), 404, `${host}${path}`);
    }
  }
});

test("a job's own page gets no token, no opener and no frame of the dashboard", async () => {
  const { id } = await serviceUrl();
  const page = await open(`#/jobs/${id}`);
  const endpoint = region(page, "Endpoints").getByRole("link");
  assert.equal(await endpoint.getAttribute("rel"), "noopener noreferrer");
  const [theirs] = await Promise.all([page.context().waitForEvent("page"), endpoint.click()]);
  await shows(theirs.locator("body"), "Hello");
  const messages = [];
  theirs.on("console", (message) => messages.push(message.text()));
  const seen = await theirs.evaluate(async (origin) => {
    const frame = Object.assign(document.createElement("iframe"), { src: `${origin}/dashboard/` });
    await new Promise((resolve) => document.body.appendChild(frame).addEventListener("load", resolve));
    const { status } = await fetch(`${origin}/jobs`);
    return [window.opener, document.referrer, sessionStorage.length, localStorage.length, document.cookie, status];
  }, daemon.origin);
  assert.deepEqual(seen, [null, "", 0, 0, "", 401]);
  await eventually(() => assert.match(messages.join("\n"), /frame-ancestors/));
  assert.doesNotMatch(theirs.frames()[1].url(), /dashboard/);
});

test("a user's link shows their own jobs, and nothing that is for admins", async () => {
  const other = await daemon.submit(job(shell("not-theirs", "true")));
  const { token } = JSON.parse(await daemon.berth("user", "add", "alice", "--json"));
  const call = async (path, body) => {
    const headers = { authorization: `Bearer ${token}`, connection: "close" };
    return (await fetch(daemon.origin + path, { method: "POST", headers, body })).json();
  };
  await call("/jobs?name=theirs", JSON.stringify(job(shell("main", "true"))));
  const page = await open(new URL((await call("/sign-in/links")).url).hash, { signedIn: false, expected: /404/ });
  await shows(region(page, "Recent jobs"), "theirs", "alice");
  assert.doesNotMatch(await region(page, "Recent jobs").innerText(), /not-theirs/);
  assert.deepEqual(await page.getByRole("navigation").getByRole("link").allInnerTexts(), ["Overview", "Submit"]);
  await page.goto(`${daemon.origin}/dashboard/#/jobs/${other}`);
  await shows(page.getByRole("main"), "no such job");
});
