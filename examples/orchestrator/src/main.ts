// Runs one job per user in parallel, each in a container with that user's token and its own policy.

import { withSandbox } from "./sandbox.js";

const API = "api.github.com";
const REGISTRY = "registry.npmjs.org";

async function job(user: string): Promise<void> {
  const variable = `GITHUB_TOKEN_${user.toUpperCase()}`;
  const value = process.env[variable];
  if (!value) throw new Error(`set ${variable}`);

  await withSandbox(user, async (box, exec) => {
    const request = async (url: string) => {
      const status = await exec("curl", "-sS", "-o", "/dev/null", "-w", "%{http_code}", url);
      console.log(`${user}: ${status} from ${url}`);
    };

    // The server adds the token to outgoing requests. The container never sees it.
    await box.setSecret("GITHUB_TOKEN", { value, hosts: [API] });
    await box.setOutboundByHost(API, "injectSecret", { secret: "GITHUB_TOKEN", prefix: "Bearer " });
    await request(`https://${API}/user`);

    await box.setOutboundHandler("allowHosts", { allowedHostnames: [REGISTRY] });
    await exec("npm", "install", "--global", "semver");
    console.log(`${user}: installed`);

    // This applies from the next request, and also overrides the per-host rule above.
    await box.setOutboundHandler("noHttp");
    await request(`https://${REGISTRY}/semver`);
    await request(`https://${API}/user`);
  });
}

const users = process.argv.slice(2);
if (users.length === 0) {
  console.error("Usage: node dist/main.js USER...");
  process.exitCode = 2;
}
for (const user of users) {
  job(user).catch((error: unknown) => {
    console.error(`${user}: ${String(error)}`);
    process.exitCode = 1;
  });
}
