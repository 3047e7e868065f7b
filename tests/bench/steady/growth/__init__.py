"""Time and memory at a usual size and at ten times that, and refusals past a limit."""
