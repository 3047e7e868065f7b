import os
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness import Harness, missing_engine_requirement  # noqa: E402


@pytest.fixture
def harness():
    with ExitStack() as stack:
        yield Harness(stack)


@pytest.fixture
def tls_harness():
    with ExitStack() as stack:
        yield Harness(stack, tls=True)


@pytest.fixture
def engine_harness():
    if missing := missing_engine_requirement():
        if os.environ.get("CI"):
            pytest.fail(f"nothing is skipped in CI, but {missing} is missing")
        pytest.skip(f"it needs {missing}")
    with ExitStack() as stack:
        yield Harness(stack, engine=True)
