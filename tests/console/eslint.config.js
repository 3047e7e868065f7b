// Its patterns are relative to the repository's root, where scripts/lint runs ESLint.

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import ts from "typescript-eslint";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default defineConfig(
  js.configs.recommended,
  ts.configs.strict,
  { languageOptions: { globals: globals.browser } },
  { files: ["tests/console/**"], languageOptions: { globals: globals.nodeBuiltin } },
  {
    files: ["host/control/console/**"],
    rules: { "no-restricted-properties": ["error", ...markup.map((property) => ({ property }))] },
  },
);
