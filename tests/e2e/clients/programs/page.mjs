/* global document, EventSource */

const next = (source) =>
  new Promise((resolve, reject) => {
    source.onmessage = (message) => resolve(message.data);
    source.onerror = () => reject(new Error(`${source.url} failed`));
  });

const got = [];
try {
  got.push(await (await fetch("/hello")).text());
  got.push(await (await fetch("/echo", { method: "POST", body: "sent" })).text());
  got.push(await next(new EventSource("/events")));
  const socket = new WebSocket("wss://a.test:9443/");
  got.push(await next(socket));
  socket.send("frame");
  got.push(await next(socket));
} catch (error) {
  got.push(error);
}
document.querySelector("output").textContent = `got: ${got.join(", ")}`;
document.querySelector("img").src = "data:,";
