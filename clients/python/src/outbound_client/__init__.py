"""A client for the control API of outbound. `policy` and `resources` describe its data."""

from . import policy, resources
from ._container import Container
from ._error import OutboundError
from ._outbound import Outbound

__all__ = ["Container", "Outbound", "OutboundError", "policy", "resources"]
