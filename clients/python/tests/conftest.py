import os
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("rig")

from rig import Rig, lacked_by_engine  # noqa: E402


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


@pytest.fixture
def tls_rig():
    with ExitStack() as stack:
        yield Rig(stack, tls=True)


@pytest.fixture
def engine_rig():
    if missing := lacked_by_engine():
        if os.environ.get("CI"):
            pytest.fail(f"nothing is skipped in CI, but {missing} is missing")
        pytest.skip(f"it needs {missing}")
    with ExitStack() as stack:
        yield Rig(stack, engine=True)
