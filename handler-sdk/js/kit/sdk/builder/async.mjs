// Post-processes the generators that esbuild compiles async functions into.

/**
 * Routes the generators to the runtime's helpers without changing any line number. A generator is
 * anonymous, so this also returns the async function's name for each of its lines.
 * @param {import("./toolchain.mjs").Toolchain} toolchain
 * @param {string} bundled
 */
export function adaptAsyncFunctions(toolchain, bundled) {
  /** @type {typeof import("acorn")} */
  const { parse } = toolchain.require("acorn");
  /** @type {typeof import("acorn-walk")} */
  const { ancestor } = toolchain.require("acorn-walk");
  /** @type {Map<number, string>} */
  const names = new Map();
  /** @type {Set<unknown>} */
  const awaiting = new Set();
  /** @type {[at: number, text: string][]} */
  const overwrites = [];

  // Inner nodes are visited first.
  ancestor(parse(bundled, { ecmaVersion: "latest", sourceType: "module", locations: true }), {
    VariableDeclarator({ id }) {
      // Rename esbuild's helper, so that calls reach the runtime's global of the same name.
      if (id.type === "Identifier" && id.name === "__async") overwrites.push([id.start, "__spare"]);
    },
    YieldExpression(_node, _state, ancestors) {
      awaiting.add(ancestors.findLast(isFunction));
    },
    CallExpression({ callee, arguments: [, , body] }, _state, ancestors) {
      if (callee.type !== "Identifier" || !/^__async(Generator)?$/.test(callee.name)) return;
      if (!body?.loc) return;
      const at = ancestors.findLastIndex(isFunction);
      const name = nameOf(ancestors[at]) || nameOf(ancestors[at - 1]);
      for (let line = body.loc.start.line + 1; line <= body.loc.end.line; line++) {
        if (!names.has(line)) names.set(line, name);
      }
      if (callee.name === "__async" && !awaiting.has(body)) {
        overwrites.push([callee.start, "__eager"], [body.start, "function "]);
      }
    },
  });

  let code = "";
  for (const [at, text] of overwrites.sort(([one], [other]) => one - other)) {
    code += bundled.slice(code.length, at) + text;
  }
  return { code: code + bundled.slice(code.length), names };
}

/** @param {import("acorn").AnyNode} node */
function isFunction({ type }) {
  return type.includes("Function");
}

/** @param {import("acorn").AnyNode | undefined} node */
function nameOf(node) {
  if (!node) return "";
  const name =
    ("id" in node && node.id) || ("key" in node && node.key) || ("left" in node && node.left);
  return name && "name" in name ? name.name : "";
}
