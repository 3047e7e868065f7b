import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import fails

from outbound_client import Outbound


class Pages(BaseHTTPRequestHandler):
    """A real server returns an empty page only if a filter drops tens of thousands of entries."""

    def do_GET(self):
        first, last = {"items": [], "next": "7"}, {"items": [{"position": 8}], "next": None}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(last if "after=7" in self.path else first).encode())


def test_an_empty_page_does_not_end_a_history_and_a_page_is_not_accepted_as_a_stream():
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        box = Outbound(f"http://127.0.0.1:{server.server_port}").container("box")
        try:
            assert list(box.history()) == [{"position": 8}]
            with fails(200, "bad-reply"):
                next(box.follow_history())
        finally:
            server.shutdown()
