export interface ServerEvent {
  /** Empty for the default event type. */
  event: string;
  id: string;
  data: string;
}

/** Parses server-sent events. The server writes each event's data last, on one line. */
export async function* serverEvents(
  chunks: AsyncIterable<string>,
): AsyncGenerator<ServerEvent, void> {
  let [rest, event, id] = ["", "", ""];
  for await (const chunk of chunks) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line === "") event = "";
      else if (line.startsWith("event: ")) event = line.slice("event: ".length);
      else if (line.startsWith("id: ")) id = line.slice("id: ".length);
      else if (line.startsWith("data: ")) yield { event, id, data: line.slice("data: ".length) };
    }
  }
}
