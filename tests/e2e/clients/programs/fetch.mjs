const hello = await fetch("https://a.test/hello");
console.log(await hello.text());

const echo = await fetch("https://a.test/echo", { method: "POST", body: "sent" });
console.log(await echo.text());

const events = await fetch("https://a.test/events");
for await (const text of events.body.pipeThrough(new TextDecoderStream())) {
  console.log(text.trim());
  break;
}
