"""The benchmark of hosts that share a PostgreSQL. scripts/bench-fleet starts it."""
