"""Shows that the host holds: beside a noisy container, at ten times the size, and for long."""
