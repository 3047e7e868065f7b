"""The steps of build.py. They run on the machine that builds, and not in the component."""
