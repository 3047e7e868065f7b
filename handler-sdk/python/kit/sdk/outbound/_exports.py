"""The exports of the WIT world. They convert results and exceptions into WIT values."""

from typing import ClassVar

from componentize_py_types import Err
from wit_world.imports import http, invocation

from . import _log
from ._context import Context
from ._errors import Denial, HostError
from ._handler import Handler
from ._message import Request, Response
from ._params import ParamsError
from ._runtime import Instance, call
from ._values import printable, text, to_bytes, unsigned


class Exports:
    handler: ClassVar[Handler]

    def check_params(self, params: str) -> None:
        Instance.is_started = True
        try:
            self.handler.parse(params)
        except ParamsError as error:
            raise Err(printable(str(error))) from None
        except BaseException as error:
            raise Err(printable(_log.describe(error))) from None

    def handle(self, raw_request: http.Request, raw_context: invocation.Context) -> http.Action:
        Instance.is_started = Instance.is_handling = True
        request, context = Request._of(raw_request), Context(raw_context)
        try:
            try:
                return _action(self.handler(request, context))
            except Denial as denial:
                # Clear the traceback, which would grow each time a stored Denial is raised again.
                return _action(denial.with_traceback(None))
        except BaseException as error:
            failure = _failure(error)
        finally:
            request._handle.drop()
            context._handle.drop()
            Instance.call += 1
            Instance.is_handling = Instance.has_responded = False
        raise Err(failure)


def _action(result: object) -> http.Action:
    if Instance.has_responded:
        if result is not None:
            raise TypeError(f"return None after sending a response, not a {type(result).__name__}")
        return http.Action_Done()
    if isinstance(result, Request):
        if result._chunks is None:
            return http.Action_Forward(result._take_resource()[0])
        result = result.forward()
    if isinstance(result, Response):
        if result._chunks is None:
            return http.Action_Respond(result._take_resource()[0])
        result.send()
        return http.Action_Done()
    if isinstance(result, Denial):
        denial = http.Denial(printable(result.code), printable(result.message))
        call(denial.set_status, unsigned(result.status, 16))
        for name, value in result.headers.items():
            call(denial.set_header, text(name), to_bytes(value))
        if result.reply is not None:
            status, content_type, body = result.reply
            call(denial.set_reply, unsigned(status, 16), text(content_type), to_bytes(body))
        return http.Action_Deny(denial)
    raise TypeError(
        f"`handle` must return a Request, a Response or a Denial, not {type(result).__name__}"
    )


def _failure(error: BaseException) -> http.Error:
    """The workload sees the result, so it includes no details of the author's exceptions."""
    # `invalid-argument` is a bug in the handler, and only the traceback shows where it is.
    if not isinstance(error, HostError) or error.code == "invalid-argument":
        _log.write("error", _log.describe(error))
    if isinstance(error, HostError):
        return http.Error(printable(error.code), printable(error.message))
    return http.Error("uncaught-exception", "see the operator's log")
