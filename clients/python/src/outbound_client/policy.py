"""Policy types. Keys are spelled as in the configuration file and the API."""

from collections.abc import Mapping

from ._generated import Binding, Filter, Filters, Grants, Policy

__all__ = ["Binding", "Filter", "Filters", "Grants", "Params", "Policy"]

Params = Mapping[str, object]
