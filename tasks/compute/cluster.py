"""A run's Ray cluster: the one at RAY_ADDRESS, or an embedded one that starts on first use.

Ray is imported inside functions: a cached run never needs it, and otherwise its import overlaps
the head's start-up.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tasks.compute.client_connection import connect_driver, explain_lost_connection
from tasks.compute.device import Device, compute_cpu_fraction, has_local_gpu, should_use_gpu
from tasks.compute.ray_internals import configure_ray_driver, get_max_gpu_count
from tasks.progress import EtaEstimator, logger, show_spinner, track_progress
from tasks.services import ray_head
from tasks.settings import get_settings
from tasks.storage import StoragePath
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.source_snapshot import write_source
from tasks.workers.match import describe_matcher_compilation
from vpp.errors import InputError, RunError

DASHBOARD_POLL_INTERVAL_SECONDS = 0.5

WorkerFunction = Callable[..., object]
Arguments = tuple[Any, ...]


class Cluster:
    def __init__(
        self, job_name: str, device: Device, lease: StoragePath, exit_stack: ExitStack
    ) -> None:
        self._job_name = job_name
        self._device = device
        self._lease = lease
        self._exit_stack = exit_stack
        self._connected = False
        self.uses_gpus = False

    def connect(self) -> None:
        """Connect this process to Ray until `exit_stack` closes. Later calls do nothing."""
        if self._connected:
            return
        configured_address = get_settings().ray_address
        if configured_address:
            self._exit_stack.enter_context(configure_ray_driver({}))
        address = configured_address or self._start_embedded_head()
        import ray

        source_directory = Path(self._exit_stack.enter_context(TemporaryDirectory(prefix="vpp-")))
        write_source(source_directory / "source")
        self._exit_stack.callback(ray.shutdown)
        connect_driver(address, self._job_name, source_directory / "source")
        self._exit_stack.enter_context(explain_lost_connection(address))
        self._connected = True
        gpu_count = ray.cluster_resources().get("GPU", 0)
        if configured_address:
            _check_store_is_shared(self._lease)
            gpu_count = gpu_count or get_max_gpu_count()
        self.uses_gpus = should_use_gpu(self._device, gpu_count)

    def will_use_gpus(self) -> bool:
        """Return whether trials will run on GPUs, without starting an embedded cluster."""
        if self._device != "auto":
            return self._device == "gpu"
        if not get_settings().ray_address:
            return has_local_gpu()
        self.connect()
        return self.uses_gpus

    def get_cpu_fraction(self, trial_count: int) -> float:
        """Return the CPU fraction for each of `trial_count` trials: 1 on a user's own cluster."""
        import ray

        if self.uses_gpus or get_settings().ray_address:
            return 1
        return compute_cpu_fraction(trial_count, int(ray.cluster_resources()["CPU"]))

    def compute_entries(
        self, label: str, function: WorkerFunction, arguments: Mapping[CacheEntry, Arguments]
    ) -> None:
        """Run `function(*arguments[entry], entry)` on Ray for each entry that is not cached.

        `function` marks its entry as finished. `label` names the work in progress and errors.
        """
        calls = [(*args, entry) for entry, args in arguments.items() if not entry.try_reuse()]
        self._run_tasks(label, function, calls, use_gpu=False)

    def compute_shards(
        self,
        label: str,
        function: WorkerFunction,
        arguments: Mapping[Shards[Any], Arguments],
        *,
        use_gpu: bool = False,
        uses_matcher: bool = False,
    ) -> None:
        """Run `function(*arguments[output], output, shard_index)` on Ray for each missing shard.

        Each output is then marked as finished. With `use_gpu`, each call reserves a GPU if the
        run uses GPUs. With `uses_matcher`, a worker's need to compile the matcher is logged.
        """
        unfinished_outputs = [output for output in arguments if not output.entry.try_reuse()]
        calls = [
            (*arguments[output], output, shard_index)
            for output in unfinished_outputs
            for shard_index in output.list_missing()
        ]
        if calls and uses_matcher:
            self._log_matcher_compilation(label)
        self._run_tasks(label, function, calls, use_gpu=use_gpu)
        for output in unfinished_outputs:
            output.entry.mark_finished()

    def _run_tasks(
        self, label: str, function: WorkerFunction, calls: Sequence[Arguments], *, use_gpu: bool
    ) -> None:
        if not calls:
            return
        self.connect()
        import ray

        from tasks.workers.nodes import call_and_get_node_id

        remote_function = ray.remote(
            num_gpus=int(use_gpu and self.uses_gpus),
            max_calls=0,  # or Ray would start a new process for each call that uses a GPU
            scheduling_strategy="SPREAD",
        )(call_and_get_node_id).options(name=function.__name__)
        pending_refs = [remote_function.remote(function, *arguments) for arguments in calls]
        node_ids = set()
        with track_progress(label, EtaEstimator(len(calls))) as advance_progress:
            while pending_refs:
                [ready_ref], pending_refs = ray.wait(pending_refs)
                try:
                    node_ids.add(ray.get(ready_ref))
                except ray.exceptions.RayError as error:
                    raise unwrap_worker_error(label, error) from error
                advance_progress(1)
        if len(node_ids) > 1:
            logger.info(f"{label}: shared by {len(node_ids)} nodes")

    def _log_matcher_compilation(self, label: str) -> None:
        self.connect()
        import ray

        # If the worker fails, so do the stage's tasks, which report the cause.
        with suppress(ray.exceptions.RayError), show_spinner("Starting a worker"):
            if message := ray.get(ray.remote(describe_matcher_compilation).remote()):
                logger.info(f"{label}: {message}")

    def _start_embedded_head(self) -> str:
        head = self._exit_stack.enter_context(ray_head.run_temporary_head())
        self._exit_stack.enter_context(configure_ray_driver(ray_head.get_client_environment()))
        import ray.tune  # noqa: F401  (while the head starts)

        with show_spinner("Starting Ray"):
            address = head.wait_for_address()
        self._exit_stack.enter_context(_log_dashboard_url(head))
        return address


def unwrap_worker_error(label: str, error: BaseException) -> Exception:
    """Return the InputError or RunError for a worker's `error`, without Ray's wrappers."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, InputError):
        return InputError(str(cause))
    reason = str(cause) if isinstance(cause, RunError) else f"{type(cause).__name__}: {cause}"
    return RunError(f"{label} failed: {reason}")


def _check_store_is_shared(file: StoragePath) -> None:
    """Raise InputError unless every live node with a CPU can read `file`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from tasks.workers.nodes import check_store_access

    remote_check = ray.remote(num_cpus=0)(check_store_access)
    result_refs = [
        remote_check.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote(file)
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    ray.get(result_refs)


@contextmanager
def _log_dashboard_url(head: ray_head.Head) -> Iterator[None]:
    """Log the URL of the dashboard of `head`, if it starts before the block ends."""
    stop_event = threading.Event()

    def poll_dashboard() -> None:
        while not stop_event.wait(DASHBOARD_POLL_INTERVAL_SECONDS):
            if description := head.describe_dashboard():
                logger.info(f"Ray dashboard: {description}")
                return

    thread = threading.Thread(target=copy_context().run, args=(poll_dashboard,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
