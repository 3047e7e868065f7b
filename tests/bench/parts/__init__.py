"""The measurements. main.py lists them, and docs/performance.md gives their methods."""
