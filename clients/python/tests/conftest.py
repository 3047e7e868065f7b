from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("rig")

from rig import Rig  # noqa: E402


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


@pytest.fixture
def tls_rig():
    with ExitStack() as stack:
        yield Rig(stack, tls=True)
