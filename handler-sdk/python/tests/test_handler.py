"""Tests how a handler's module is validated and how its params are parsed."""

import enum
import json
import re
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Literal

import pytest
from outbound._handler import Handler
from outbound._params import ParamsError


class Mode(enum.Enum):
    FAST = "fast"


@dataclass
class Rule:
    name: str
    below: "tuple[Rule, ...]" = ()

    def __post_init__(self):
        if not self.name:
            raise ValueError("a rule needs a name")


@dataclass
class Params:
    max_size: int = 0
    ratio: float = 1.0
    mode: Mode | None = None
    level: Literal[1, 2] = 1
    rules: list[Rule] = field(default_factory=list)
    labels: dict[str, bool] = field(default_factory=dict)


def parse(kind, params):
    def handle(request, params: kind): ...

    return Handler(SimpleNamespace(handle=handle)).parse(json.dumps(params))


def test_params_fill_a_dataclass():
    rules = [{"name": "a", "below": [{"name": "b"}]}]
    given = {"maxSize": 3, "ratio": 2, "mode": "fast", "rules": rules, "labels": {"x": True}}
    assert parse(Params, given) == Params(
        3, 2.0, Mode.FAST, 1, [Rule("a", (Rule("b"),))], {"x": True}
    )
    assert parse(Params, {"max_size": 3, "mode": None}) == Params(3)


def test_params_may_be_a_dict():
    assert parse(dict, {"a": [1]}) == {"a": [1]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"maxSize": True}, "maxSize: expected an integer, not true"),
        ({"maxSize": 1, "max_size": 1}, "max_size: given twice"),
        ({"size": 1}, "size: unknown key; the keys are: maxSize, ratio"),
        ({"mode": "slow"}, 'mode: expected one of "fast", not "slow"'),
        ({"level": True}, "level: expected one of 1, 2, not true"),
        ({"rules": "a"}, 'rules: expected a list, not "a"'),
        ({"rules": [{}]}, "rules[0].name: missing"),
        ({"rules": [{"name": ""}]}, "rules[0]: a rule needs a name"),
        ({"labels": {"x": 1}}, "labels.x: expected true or false, not 1"),
    ],
)
def test_a_params_error_gives_the_path_and_the_reason(given, message):
    with pytest.raises(ParamsError, match=f"^{re.escape(message)}"):
        parse(Params, given)


async def asynchronous(request): ...


def generator(request):
    yield b""


def unfillable(request, params: bytes): ...


@pytest.mark.parametrize(
    ("handle", "message"),
    [
        (None, "needs a function"),
        (asynchronous, "cannot be async"),
        (generator, "cannot yield"),
        (unfillable, "cannot be of the type bytes"),
        (lambda: None, "takes the request"),
        (lambda params: None, "takes the request"),
        (lambda request, env: None, "only `context` and `params`"),
    ],
)
def test_an_invalid_handler_fails_the_build(handle, message):
    with pytest.raises(TypeError, match=message):
        Handler(SimpleNamespace(handle=handle))
