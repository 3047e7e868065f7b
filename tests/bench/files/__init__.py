"""What the file view of `outbound run` costs."""
