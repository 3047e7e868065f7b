// Work that is repeated while its page is looked at.

import { hasStatus } from "./api.js";

/**
 * Runs `task` now, and again `delay` ms after each run. A hidden tab runs nothing, which also frees
 * its stream: a browser has only six connections to a host. Returns what starts the task anew.
 * @param {AbortSignal} until
 * @param {number} delay
 * @param {(signal: AbortSignal) => Promise<unknown>} task
 * @param {(error?: unknown) => void} report gets a run's error, or nothing after a good run
 */
export function poll(until, delay, task, report) {
  let current = new AbortController();
  let timer = 0;

  const stop = () => {
    current.abort();
    clearTimeout(timer);
  };
  const run = async () => {
    stop();
    if (until.aborted || document.hidden) return;
    const { signal } = (current = new AbortController());
    const error = await task(signal).then(
      () => undefined,
      (error) => error,
    );
    if (signal.aborted) return;
    // A host that is gone has a banner of its own.
    if (!hasStatus(error, 0)) report(error);
    if (!hasStatus(error, 400)) timer = setTimeout(run, delay);
  };

  until.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", run, { signal: until });
  queueMicrotask(run);
  return run;
}
