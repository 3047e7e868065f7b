import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { Outbound } from "outbound-client";

import { collect, fails } from "./harness.js";

// A real server returns an empty page only after a filter drops tens of thousands of entries.
test("an empty page does not end a history, and a page is not accepted as a stream", async (t) => {
  const server = createServer(({ url }, response) => {
    const last = { items: [{ position: 8 }], next: null };
    response.end(JSON.stringify(url.includes("after=7") ? last : { items: [], next: "7" }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const box = new Outbound({ url: `http://127.0.0.1:${server.address().port}` }).container("box");

  assert.deepEqual(await collect(box.history(), "position"), [8]);
  await fails(collect(box.followHistory()), 200, "bad-reply");
});
