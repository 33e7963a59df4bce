"""A Prefect flow that runs the same way from Python as from the command line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import cleandoc, signature
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import ParameterBindError, ParameterTypeError
from prefect.utilities.callables import get_call_parameters

from flows.launch import prepare_flow_run
from flows.parameter_help import get_parameter_help
from flows.requests import Request
from tasks.run_context import RunContext, open_run
from vpp.errors import InputError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PREFECT_CALL_KEYWORDS = ("return_state", "wait_for")


class EmbeddedFlow(Flow[Parameters, Result]):
    """A call validates its inputs, starts the embedded servers, and stops them when it returns.

    A Prefect worker runs a flow without calling it, and so uses its own server.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if FlowRunContext.get():  # a subflow runs on its parent's server
            return self.run_with_current_settings(*args, **kwargs)
        parameters = self._resolve_parameters(args, kwargs)
        with prepare_flow_run(self.fn.__name__, parameters) as wait_for_services:
            wait_for_services()
            return self.run_with_current_settings(*args, **kwargs)

    def run_with_current_settings(self, *args: Any, **kwargs: Any) -> Any:
        """Return the flow's result, run against the server in Prefect's current settings."""
        return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Flow[Parameters, Result]:
        flow = super().with_options(**options)
        flow.__class__ = type(self)  # Prefect always constructs the base class
        return flow

    def _resolve_parameters(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return every parameter by name, with the value that the flow's function will receive."""
        keywords = {key: kwargs[key] for key in kwargs if key not in _PREFECT_CALL_KEYWORDS}
        try:
            return self.validate_parameters(get_call_parameters(self.fn, args, keywords))
        except (ParameterBindError, ParameterTypeError) as error:
            raise InputError(str(error)) from error


def define_flow(
    name: str,
) -> Callable[[Callable[Parameters, Result]], EmbeddedFlow[Parameters, Result]]:
    """Return a decorator that defines the flow `name`. Only vpp's store holds its results."""

    def create_flow(function: Callable[Parameters, Result]) -> EmbeddedFlow[Parameters, Result]:
        _document_parameters(function)
        return EmbeddedFlow(function, name=name, persist_result=False)

    return create_flow


@contextmanager
def start_run(request: Request) -> Iterator[RunContext]:
    """Yield the context that the stages of `request` run in."""
    with open_run(request.run_label, request.store, request.device) as run:
        request.release_lease()  # the run now holds its own
        yield run


def _document_parameters(function: Callable[..., Any]) -> None:
    """Append an Args section to the docstring, from which Prefect builds the flow's form."""
    lines = [
        f"    {parameter}: {get_parameter_help(parameter, function.__name__)}"
        for parameter in signature(function).parameters
    ]
    if lines:
        function.__doc__ = "\n".join([cleandoc(function.__doc__ or ""), "", "Args:", *lines])
