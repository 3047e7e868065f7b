"""The soak test.

One server is under load while policies are swapped, handlers trap and are replaced, secrets
rotate, containers come and go, and origins fail.

Each request is checked against the policies and secrets that may have applied while it was in
flight. The run fails if a request is wrong, or if the server's memory or descriptors keep growing.
"""
