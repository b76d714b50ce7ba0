// Reads a job's log to its end, through restarts of the daemon.

import { get, path, request, statusOf } from "./api.js";
import { pause, untilVisible } from "./feed.js";

/** @import {Entry} from "./types.js" */
/** @typedef {"connecting" | "live" | "reconnecting" | "ended"} Phase */

/** A browser has six connections to a host for all its tabs, so a hidden tab soon gives up its own. */
const HIDDEN_GRACE = 10_000;
/** How long reading may keep the page from drawing. */
const SLICE = 8;

/** @param {Response} response @param {(line: string) => void} take @param {AbortSignal} signal */
async function readLines(response, take, signal) {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  let [rest, rested] = ["", performance.now()];
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    const lines = decoder.decode(piece.value, { stream: true }).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const [at, line] of lines.entries()) {
      take(line);
      if (at % 256 === 0 && !document.hidden && performance.now() - rested > SLICE) {
        await pause(0, signal);
        rested = performance.now();
      }
    }
  }
}

/** Fires once the tab has been hidden for a while. @param {AbortSignal} signal Ends the watch. */
function whenLongHidden(signal) {
  const hidden = new AbortController();
  let timer = 0;
  document.addEventListener("visibilitychange", () => {
    clearTimeout(timer);
    if (document.hidden) timer = setTimeout(() => hidden.abort(), HIDDEN_GRACE);
  }, { signal });
  return hidden.signal;
}

/**
 * The daemon sends a log from its start each time. Ops may interleave differently then, but each op's own entries
 * keep their order, so counting them by op tells which are new.
 * @param {string} job @param {AbortSignal} signal
 * @param {(entry: Entry) => void} take @param {(phase: Phase) => void} report
 */
export async function followLog(job, signal, take, report) {
  /** @type {Map<string, number>} */
  const taken = new Map();
  while (!signal.aborted) {
    await untilVisible(signal);
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, whenLongHidden(attempt.signal), attempt.signal]);
    /** @type {Map<string, number>} */
    const seen = new Map();
    try {
      const response = await request(path`/jobs/${job}/logs?follow=true`, { signal: either });
      report("live");
      await readLines(response, (line) => {
        /** @type {Entry} */
        const entry = JSON.parse(line);
        const count = (seen.get(entry.operationId) ?? 0) + 1;
        seen.set(entry.operationId, count);
        if (count <= (taken.get(entry.operationId) ?? 0)) return;
        taken.set(entry.operationId, count);
        take(entry);
      }, either);
      // A proxy, or a daemon that exits, may end the stream in good order before the job ends.
      if ((await get(path`/jobs/${job}/progress`, signal)).outcome) return report("ended");
    } catch (error) {
      if (statusOf(error) === 404) return report("ended");
    } finally {
      attempt.abort();
    }
    report("reconnecting");
    await pause(1000, signal);
  }
}
