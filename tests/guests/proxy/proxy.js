// A standard `wasi:http/proxy` component that uses none of outbound's interfaces.
/* global addEventListener */

addEventListener("fetch", (event) => event.respondWith(answer(event.request)));

async function answer(request) {
  switch (new URL(request.url).pathname) {
    case "/url":
      return new Response(request.url);
    case "/echo":
      return new Response(request.body);
    case "/crash":
      throw new Error("this handler crashes on purpose");
    default:
      return forward(request);
  }
}

async function forward(request) {
  const headers = new Headers(request.headers);
  headers.set("x-added", "yes");
  try {
    // StarlingMonkey traps unless the body is passed explicitly.
    return await fetch(request, { headers, body: request.body });
  } catch {
    return new Response("refused", { status: 502 });
  }
}
