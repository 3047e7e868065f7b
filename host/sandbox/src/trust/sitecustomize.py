"""Makes `certifi.where()` return the bundle that has the container's CA.

`outbound run` puts this file's directory on PYTHONPATH, so Python imports it at startup. That
covers every environment, including one that the command creates, and changes no installed file.
"""

import os
import sys

DIRECTORY = os.path.dirname(os.path.abspath(__file__))
BUNDLE = os.path.join(DIRECTORY, "ca-bundle.pem")


def where():
    return BUNDLE


def contents():
    with open(BUNDLE, encoding="ascii", errors="ignore") as bundle:
        return bundle.read()


class CertifiFinder:
    """Replaces the two functions once certifi has defined them, before it exports them."""

    def find_spec(self, name, path=None, target=None):
        if name != "certifi.core":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path, target)
        load = getattr(getattr(spec, "loader", None), "exec_module", None)
        if load is None:
            return None

        def load_and_replace(module):
            load(module)
            if module.__name__ == name:
                module.where, module.contents = where, contents

        spec.loader.exec_module = load_and_replace
        return spec


def import_hidden_module():
    """Imports the `sitecustomize` that Python would have found without this one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != DIRECTORY]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


# Python 2 has another interface for finders.
if hasattr(sys, "implementation"):
    sys.meta_path.insert(0, CertifiFinder())
import_hidden_module()
