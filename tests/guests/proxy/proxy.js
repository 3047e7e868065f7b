// A standard `wasi:http/proxy` component that knows nothing of outbound.
/* global addEventListener */

addEventListener("fetch", (event) => event.respondWith(answer(event.request)));

async function answer(request) {
  switch (new URL(request.url).pathname) {
    case "/url":
      return new Response(request.url);
    case "/echo":
      return new Response(request.body);
    case "/crash":
      throw new Error("asked to crash");
    default:
      return sendOn(request);
  }
}

async function sendOn(request) {
  const headers = new Headers(request.headers);
  headers.set("x-added", "yes");
  try {
    // StarlingMonkey traps if it is left to take the body from the request by itself.
    return await fetch(request, { headers, body: request.body });
  } catch {
    return new Response("refused", { status: 502 });
  }
}
