"""A quiet container's latency, alone and beside a noisy one."""
