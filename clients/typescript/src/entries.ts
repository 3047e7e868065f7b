// Code shared by a container's history and the activity of all containers.

import type { ServerEvent } from "./event-stream.js";
import type { ActivityEvent, Entry, HistoryOptions, RangeOptions } from "./history.js";

export function historyQuery(options: HistoryOptions & RangeOptions) {
  const { state, kind, method, action, host, since, after, before, last } = options;
  return { state, kind, method, action, host, since, after, before, last };
}

// Both readers ignore unknown event types, which a newer server may add.

export function readEntry(value: unknown, { event }: ServerEvent): Entry | undefined {
  return event === "" ? (value as Entry) : undefined;
}

export function readActivity(
  value: unknown,
  { event, id }: ServerEvent,
): ActivityEvent | undefined {
  const sequence = Number(id);
  if (event === "") return { sequence, entry: value as Entry, skipped: 0 };
  if (event !== "skipped") return undefined;
  return { sequence, entry: null, skipped: (value as { count: number }).count };
}
