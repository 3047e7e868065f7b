// Server-sent events, read with fetch, since an EventSource cannot send a token.

/**
 * Calls `onEvent` with each event, until the stream ends or the connection fails.
 * @param {Response} response
 * @param {(name: string, data: string) => void} onEvent
 */
export async function readEvents(response, onEvent) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, name, data] = ["", "", ""];
  for (;;) {
    const chunk = await reader.read().catch(() => null);
    if (!chunk || chunk.done) return;
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) data += line.slice(5);
      else if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line === "") {
        if (data) onEvent(name, data);
        [name, data] = ["", ""];
      }
    }
  }
}
