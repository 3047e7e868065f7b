"""What is the same for every proxy."""

PROXY_CORE = 0
LOAD_CORE = 1
CONNECTIONS = 32
REPLY_BYTES = 1024

SECRET = "sk-bench-4f9Kq2ZxV7mB1nR8tY3wLc6HdJ0pGs5A"
AUTHORIZATION = f"Bearer {SECRET}"

# The origin for small replies, and the one for large bodies and streams, with their ports.
API = "api.bench.test"
API_PORTS = {"http": 8000, "https": 8443}
BULK = "bulk.bench.test"
BULK_PORTS = {"http": 8001, "https": 8444}
# Only for the direct path: to the proxies the origins offer HTTP/1.1 alone, as nginx has no more.
API_HTTP2_PORT = 8445

# For Python's thousands of handshakes. OpenSSL's default may be P-384, which is slow.
QUICK_CURVE = "prime256v1"
