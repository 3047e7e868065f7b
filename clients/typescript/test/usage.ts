// What the published types accept and refuse. types.test.js compiles this, and nothing runs it.

import { Outbound, type Binding, type Policy } from "outbound-client";

declare module "outbound-client" {
  interface HandlerParams {
    onlyBelow: { prefix: string };
  }
}

const outbound = new Outbound();
const box = outbound.container("box");
declare const anyName: string;
declare const anyPolicy: Policy;
declare const anyBindings: Binding[];

await box.setOutboundHandler("allowHosts", { allowedHostnames: ["a.test"] });
await box.setOutboundHandler("noHttp");
await box.setOutboundHandler("noHttp", {}, { exclusive: false, ifMatch: '"1"' });
await box.setOutboundHandler("undeclared", { anything: 1 });
await box.setOutboundHandler("onlyBelow", { prefix: "/" });
await box.setOutboundHandler(anyName);
await box.setOutboundByHost("a.test", "injectSecret", { secret: "S", basicUser: "u" });
await box.setOutboundByHosts({
  "a.test": "readOnly",
  "b.test": { handler: "respond", params: { status: 204 } },
  "c.test": { handler: "undeclared", params: { anything: 1 } },
});
await box.updateOutboundByHosts({ "a.test": null, "b.test": { handler: "noHttp" } });
await box.setGuards([{ handler: "readOnly", mode: "observe" }, { handler: "undeclared" }]);
await box.setGuards(anyBindings);
await box.setGuards([]);
await box.put();
await box.put({ policy: anyPolicy });
await box.put({
  policy: {
    guards: [{ handler: "readOnly", except: { hosts: ["a.test"] } }],
    outboundByHost: { "a.test": { handler: "injectSecret", params: { secret: "S" } } },
    outbound: { handler: "allowHosts", params: { allowedHostnames: [] }, exclusive: true },
  },
});
await outbound.setGrants("mine", { switchTo: [{ handler: "noHttp" }] });

// @ts-expect-error the params are required
await box.setOutboundHandler("allowHosts");
// @ts-expect-error a wrong key
await box.setOutboundHandler("allowHosts", { allowedHosts: ["a.test"] });
// @ts-expect-error it takes no params
await box.setOutboundHandler("noHttp", { exclusive: true });
// @ts-expect-error declared above
await box.setOutboundHandler("onlyBelow", { prefix: 1 });
// @ts-expect-error two ways to send one secret
await box.setOutboundByHost("a.test", "injectSecret", { secret: "S", query: "k", header: "h" });
// @ts-expect-error only a catch-all is exclusive
await box.setOutboundByHost("a.test", "noHttp", {}, { exclusive: true });
// @ts-expect-error in a table
await box.setOutboundByHosts({ "a.test": { handler: "respond", params: { status: "204" } } });
// @ts-expect-error in a list of guards
await box.setGuards([{ handler: "readOnly" }, { handler: "allowHosts" }]);
// @ts-expect-error in a policy's catch-all
await box.put({ policy: { outbound: { handler: "allowHosts", params: {} } } });
// @ts-expect-error in a policy's guards
await box.put({ policy: { guards: [{ handler: "allowHosts", params: {} }] } });
// @ts-expect-error in a policy's rules by host
await box.put({ policy: { outboundByHost: { "a.test": { handler: "injectSecret" } } } });
// @ts-expect-error in a grant
await outbound.setGrants("mine", { switchTo: [{ handler: "allowHosts" }] });
