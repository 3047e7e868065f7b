import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import ts from "typescript-eslint";

export default defineConfig(
  js.configs.recommended,
  ts.configs.recommended,
  { languageOptions: { globals: globals.nodeBuiltin } },
  // Only a `var` is a property of `globalThis`.
  { files: ["**/*.d.ts"], rules: { "no-var": "off" } },
);
