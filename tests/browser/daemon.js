// A real daemon in a temporary folder, and ways to say what a job is.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const PATIENCE = 60_000;
export const HOLD = "until [ -e /tmp/go ]; do sleep 0.1; done";
const LINK = /http:\/\/\S+\/dashboard\/#code=\S+/;
const binary = process.env.BERTH_BINARY ?? assert.fail("BERTH_BINARY must name the berth to test");
const run = promisify(execFile);

const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const job = (...ops) => ({ version: "0.1", type: "container", ops });
export const shell = (id, cmd, { args, ...more } = {}) =>
  ({ type: "container/run", id, args: { image: "local/busybox:1", cmd, ...args }, ...more });

/** Tries until `check` no longer throws, and gives what it gives. */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE; ; await pause(25)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** A server on loopback, which does not keep the tests from ending. Gives its origin. */
export async function serve(answer) {
  const server = createServer(answer).listen(0, "127.0.0.1").unref();
  server.on("connection", (socket) => socket.unref());
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** The settings for the `listed` test plugin, which fetches the files that a job spells out. */
export function listedPlugin(origin) {
  const source = JSON.stringify(inRepository("tests/plugins/dist/listed.wasm"));
  return `plugins.listed = { source = ${source}, grants.http = ["${origin}"] }\n`;
}

export class Daemon {
  home = mkdtempSync(join(tmpdir(), "berth-dashboard-"));
  #within = { cwd: this.home, env: { ...process.env, BERTH_HOME: this.home } };
  #process;
  #jobs = [];

  /** Makes a shared library of a C file of the repository, and gives its path. */
  async compile(source) {
    const library = join(this.home, `${basename(source, ".c")}.so`);
    await run("cc", ["-shared", "-fPIC", "-Wall", "-Werror", inRepository(source), "-o", library]);
    return library;
  }

  /** With `hasGpus`, a stand-in for NVIDIA's library gives it two. */
  async configure(settings, hasGpus) {
    const library = hasGpus ? await this.compile("tests/stand-ins/nvml.c") : join(this.home, "absent.so");
    const base = `containers.stop-grace = 0\nserve.ssh = false\ngpus.library = ${JSON.stringify(library)}\n`;
    // The tests' image is only on the engine, and some of their jobs have an owner.
    writeFileSync(join(this.home, "berth.toml"), `${base}images.allow = ["local/*", "*"]\n${settings}`);
  }

  /** A second start takes the same port. */
  async start() {
    const listen = this.origin ? new URL(this.origin).host : "127.0.0.1:0";
    this.#process = this.spawn("serve", "--listen", listen);
    let log = "";
    this.#process.stderr.on("data", (text) => (log += text));
    for await (const line of createInterface(this.#process.stdout)) {
      this.firstLink = LINK.exec(line)?.[0];
      if (this.firstLink) break;
    }
    assert.ok(this.firstLink, `the daemon printed no link:\n${log}`);
    this.origin = new URL(this.firstLink).origin;
    this.token = readFileSync(join(this.home, "api-token"), "utf8").trim();
  }

  async stop() {
    if (this.#process?.kill()) await once(this.#process, "exit");
  }

  async stopJobs() {
    for (const id of this.#jobs) await this.call("POST", `/jobs/${id}/stop?kill=true`);
    for (const id of this.#jobs.splice(0)) await this.ended(id);
  }

  async remove() {
    await this.stop();
    await this.berth("prune");
    rmSync(this.home, { recursive: true });
  }

  spawn(...args) {
    const child = spawn(binary, args, { ...this.#within, stdio: ["ignore", "pipe", "pipe"] });
    process.once("exit", () => child.kill());
    return child;
  }

  async berth(...args) {
    return (await run(binary, args, this.#within)).stdout;
  }

  async newLink() {
    return LINK.exec(await this.berth("dashboard"))[0];
  }

  async call(method, path, body) {
    const headers = { authorization: `Bearer ${this.token}`, connection: "close" };
    const response = await fetch(this.origin + path, { method, headers, body: body && JSON.stringify(body) });
    assert.ok(response.ok, `${method} ${path}: ${await response.clone().text()}`);
    return response.json();
  }

  async submit(definition, source = "a test", terms = {}) {
    const { id } = await this.call("POST", `/jobs?${new URLSearchParams({ source, ...terms })}`, definition);
    this.#jobs.push(id);
    return id;
  }

  progress(id) {
    return this.call("GET", `/jobs/${id}/progress`);
  }

  ended(id) {
    return eventually(async () => {
      const state = await this.progress(id);
      assert.ok(state.outcome, `${id} has not ended`);
      return state;
    });
  }

  /** Lets the job's one running op go on from `HOLD`. The container may end before the command is seen to. */
  release(id) {
    return this.berth("exec", id, "touch", "/tmp/go").catch(() => {});
  }
}
