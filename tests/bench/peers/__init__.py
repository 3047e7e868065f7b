"""The benchmark beside nginx, workerd and mitmproxy. scripts/bench-peers starts it."""
