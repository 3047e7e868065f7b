// Builds the table that `runtime/engine/backtrace.js` uses to find the author's files and lines.

/**
 * @param {import("./toolchain.mjs").Toolchain} toolchain
 * @param {string} sourceMap
 * @param {Map<number, string>} names The async function that each line of the bundle is in.
 * @param {(file: string) => boolean} isAuthors
 */
export function positionTable(toolchain, sourceMap, names, isAuthors) {
  /** @type {typeof import("@jridgewell/trace-mapping")} */
  const { TraceMap, decodedMappings } = toolchain.require("@jridgewell/trace-mapping");
  const map = new TraceMap(sourceMap);
  const files = map.sources
    .map((source) => decodeURIComponent(source ?? ""))
    .map((file) => (isAuthors(file) ? file : ""));

  /** @type {import("../runtime/engine/backtrace.js").Positions} */
  const table = { files, lines: {} };
  for (const [index, segments] of decodedMappings(map).entries()) {
    /** @type {import("../runtime/engine/backtrace.js").Span[]} */
    const spans = [];
    for (const [column, file, line] of segments) {
      if (file === undefined || line === undefined || !files[file]) continue;
      if (spans.at(-1)?.[2] !== line + 1) spans.push([column, file, line + 1]);
    }
    if (spans.length > 0) table.lines[index + 1] = [names.get(index + 1) ?? "", ...spans];
  }
  return JSON.stringify(table);
}
