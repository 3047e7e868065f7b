"""The steps of build.py. They run on the build machine, not in the component."""
