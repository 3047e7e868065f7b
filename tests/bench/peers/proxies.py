"""The proxies that are compared."""

from contextlib import ExitStack
from functools import cached_property

from rig.host import Host, Sidecar

from peers import others, ours
from peers.load import Proxy
from peers.setting import LOAD_CORE

PEERS = {"nginx": others.nginx, "workerd": others.workerd, "mitmproxy": others.mitmproxy}


class Proxies:
    """Starts each of those that were chosen when it is first wanted, to end with `stack`."""

    def __init__(self, stack: ExitStack, chosen: list[str]) -> None:
        self._stack = stack
        self._chosen = chosen
        self._started: dict[str, Proxy] = {}

    def among(self, *names: str) -> list[Proxy]:
        wanted = [name for name in self._chosen if name in names]
        for name in wanted:
            if name not in self._started:
                self._started[name] = self._start(name)
        return [self._started[name] for name in wanted]

    @cached_property
    def _host(self) -> Host:
        return self._stack.enter_context(ours.start_host("outbound", 3128))

    def _start(self, name: str) -> Proxy:
        if name in PEERS:
            proxy = PEERS[name]()
            self._stack.enter_context(proxy.process)
            return proxy
        container = self._host.register(name, ours.POLICY)
        if name == "explicit":
            return ours.explicit(self._host, container)
        sidecar = self._stack.enter_context(Sidecar(self._host, container, LOAD_CORE))
        return ours.captured(self._host, sidecar)
