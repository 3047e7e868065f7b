// Runs a command while https://localhost:8443/ presents cert.pem.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

const [program, ...words] = process.argv.slice(2);
createServer({ cert: readFileSync("cert.pem"), key: readFileSync("key.pem") }).listen(8443, () => {
  spawn(program, words, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});
