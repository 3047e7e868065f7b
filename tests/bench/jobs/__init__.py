"""The benchmark of jobs. scripts/bench-jobs starts it."""
