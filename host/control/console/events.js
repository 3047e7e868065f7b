// Server-sent events, read with fetch, since an EventSource cannot send a token.

import { send } from "./api.js";

/** The server sends a comment every 15 seconds, so a stream that is silent for longer is broken. */
const MAX_SILENCE_MS = 40_000;

/**
 * Follows `route`, and calls `onEvent` with each event until the stream ends or fails.
 * @param {string} route
 * @param {import("./api.js").Query} query
 * @param {AbortSignal} signal
 * @param {(name: string, data: string, id: number) => void} onEvent
 */
export async function readEvents(route, query, signal, onEvent) {
  const { body } = await send("GET", route, { query: { ...query, follow: true }, signal });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, name, data, id] = ["", "", "", 0];
  for (;;) {
    const timer = setTimeout(() => reader.cancel(), MAX_SILENCE_MS);
    const chunk = await reader.read().catch(() => null);
    clearTimeout(timer);
    if (!chunk || chunk.done || signal.aborted) return;
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) data += line.slice(5);
      else if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line.startsWith("id:")) id = Number(line.slice(3));
      else if (line === "") {
        if (data) onEvent(name, data, id);
        [name, data] = ["", ""];
      }
    }
  }
}
