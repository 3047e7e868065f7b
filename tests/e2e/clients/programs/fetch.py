import ssl
import urllib.request

import httpx
import requests

assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT

with urllib.request.urlopen("https://a.test/hello") as response:
    print(response.read().decode())
print(requests.post("https://a.test/echo", data="sent").text)
with httpx.stream("GET", "https://a.test/events", timeout=None) as events:
    print(next(events.iter_lines()))
