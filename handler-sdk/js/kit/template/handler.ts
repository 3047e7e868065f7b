import type { Handler } from "outbound:handler";

export default (async (request, env, ctx) => {
  console.debug(ctx.containerId, request.method, request.url);
  return fetch(request);
}) satisfies Handler;
