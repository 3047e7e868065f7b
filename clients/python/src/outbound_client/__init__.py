"""A client for the control API of outbound. Its public modules describe its data."""

from . import approvals, history, params, policy, resources
from ._container import Container
from ._error import OutboundError
from ._outbound import Outbound

__all__ = [
    "Container",
    "Outbound",
    "OutboundError",
    "approvals",
    "history",
    "params",
    "policy",
    "resources",
]
