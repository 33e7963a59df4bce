"""Each flow's parameters, validated and with their inputs read. None of this needs a server.

A command or a Python call prepares its request before it starts any server, and the flow then
reuses that request. In a deployment run, the flow creates it. Either way, each step runs once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

from tasks.compute.device import Device
from tasks.preflight import check_model_source, require_services
from tasks.progress import show_progress, show_spinner
from tasks.runs.blending import Blend, plan_blend
from tasks.runs.inputs import (
    InputSources,
    RunInputs,
    collect_overrides,
    prepare_recipes,
    read_dataset,
    read_inputs,
    read_recipe,
)
from tasks.runs.repository import is_repeat_of_last_run
from tasks.runs.search_space import build_candidates
from tasks.storage import StoragePath, locate_store
from tasks.storage.cache import CacheEntry
from tasks.storage.datasets import Dataset
from tasks.storage.leases import acquire_run_lease
from tasks.storage.user_files import PREDICTIONS, TUNED_RECIPE, check_output
from tasks.tracking.model_files import cache_model, resolve_model_uri
from vpp.tables import check_table_name

Parameters = Mapping[str, Any]
Inputs = TypeVar("Inputs")

_prepared_request: ContextVar["Request | None"] = ContextVar("prepared_request", default=None)


class Request(ABC, Generic[Inputs]):
    """The constructor validates `parameters`, the store and the services, or raises InputError."""

    run_label: str  # the middle part of the run's name
    uses_mlflow = True

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = dict(parameters)
        self.device: Device = parameters.get("device", "cpu")
        self.store = locate_store(parameters["store"])
        require_services(self.store, self.device, uses_mlflow=self.uses_mlflow)
        self._inputs: Inputs | None = None
        self._lease_stack = ExitStack()

    @classmethod
    @contextmanager
    def prepare(cls, parameters: Parameters) -> Iterator[Self]:
        """Yield a new request with its inputs read. In the block, `get_or_create` returns it."""
        request = cls(parameters)
        token = _prepared_request.set(request)
        try:
            # The lease stops `vpp prune` from deleting the inputs while the servers start.
            request._lease_stack.enter_context(acquire_run_lease(request.store))
            with show_progress(), show_spinner("Reading"):
                request._preload_inputs()
            yield request
        finally:
            _prepared_request.reset(token)
            request.release_lease()

    @classmethod
    def get_or_create(cls, parameters: Parameters) -> Self:
        """Return the request that was prepared for `parameters`, or else a new one."""
        request = _prepared_request.get()
        if isinstance(request, cls) and request.parameters == parameters:
            return request
        return cls(parameters)

    def get_inputs(self) -> Inputs:
        """Return the inputs, which the first call reads into the store and validates."""
        if self._inputs is None:
            self._inputs = self._read_inputs()
        return self._inputs

    def release_lease(self) -> None:
        """Release the lease that `prepare` acquired, if any."""
        self._lease_stack.close()

    def needs_ray(self) -> bool:
        """Return False if the store probably holds every result, so Ray need not start early."""
        return True

    def _preload_inputs(self) -> None:
        self.get_inputs()

    @abstractmethod
    def _read_inputs(self) -> Inputs: ...


class TrainingRequest(Request[RunInputs]):
    def __init__(self, parameters: Parameters) -> None:
        self.recipe = read_recipe(parameters["recipe"], collect_overrides(parameters))
        self.run_label = self.recipe.name
        super().__init__(parameters)

    def needs_ray(self) -> bool:
        return not is_repeat_of_last_run(self.store, self.get_inputs().train, self.recipe)

    def _read_inputs(self) -> RunInputs:
        inputs = read_inputs(self.store, InputSources.from_parameters(self.parameters), self.recipe)
        [self.recipe] = prepare_recipes([self.recipe], inputs.train)
        return inputs


class FeatureRequest(TrainingRequest):
    uses_mlflow = False


class TuningRequest(Request[RunInputs]):
    def __init__(self, parameters: Parameters) -> None:
        self.candidates = build_candidates(
            parameters["recipe"],
            collect_overrides(parameters),
            parameters["search"],
            parameters["samples"],
        )
        self.recipe = self.candidates[0].recipe  # candidates differ only in their networks
        self.run_label = f"tune-{self.recipe.name}"
        input_paths = [parameters[name] for name in ("train", "test", "data", "recipe")]
        self.output_path = check_output(
            parameters["out"], input_paths, kind=TUNED_RECIPE, force=parameters["force"]
        )
        super().__init__(parameters)

    def _read_inputs(self) -> RunInputs:
        inputs = read_inputs(self.store, InputSources.from_parameters(self.parameters), self.recipe)
        recipes = prepare_recipes([candidate.recipe for candidate in self.candidates], inputs.train)
        self.candidates = [
            candidate._replace(recipe=recipe)
            for candidate, recipe in zip(self.candidates, recipes, strict=True)
        ]
        self.recipe = recipes[0]
        return inputs


class BlendRequest(Request[Blend]):
    run_label = "blend"

    def needs_ray(self) -> bool:
        return self.get_inputs().has_model

    def _read_inputs(self) -> Blend:
        run_names, weights, test = (self.parameters[name] for name in ("runs", "weights", "test"))
        return plan_blend(
            self.store,
            run_names,
            weights,
            test,
            external=self.parameters["external"] or (),
            external_columns=self.parameters["external_columns"] or (),
            fit_weights=self.parameters["fit_weights"],
        )


class BatchRequest(Request[Dataset]):
    run_label = "batch"
    uses_mlflow = False

    def __init__(self, parameters: Parameters) -> None:
        self._model: CacheEntry | None = None
        self.model_uri = resolve_model_uri(parameters["model"], locate_store(parameters["store"]))
        self.output_path: StoragePath | None = None
        if parameters["out"]:
            input_paths = [parameters["file"], self.model_uri]
            self.output_path = check_output(
                parameters["out"], input_paths, kind=PREDICTIONS, force=parameters["force"]
            )
            check_table_name(self.output_path.name)
        super().__init__(parameters)

    def get_model(self) -> CacheEntry:
        """Return the model, which the first call caches and validates against the input.

        After that, `get_inputs` includes the extra columns that the model needs.
        """
        if self._model is None:
            check_model_source(self.model_uri)
            self._model, self._inputs = cache_model(
                self.store,
                self.model_uri,
                self.get_inputs(),
                trust_code=self.parameters["trust_code"],
            )
        return self._model

    def _preload_inputs(self) -> None:
        self.get_model()

    def _read_inputs(self) -> Dataset:
        return read_dataset(self.store, self.parameters["file"], labelled=False)


# By the name of the flow's function and module.
REQUEST_TYPES: dict[str, type[Request]] = {
    "train_ensemble": TrainingRequest,
    "build_features": FeatureRequest,
    "tune_recipe": TuningRequest,
    "blend_runs": BlendRequest,
    "predict_batch": BatchRequest,
}
