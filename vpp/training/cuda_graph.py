"""Replay of the training step as a CUDA graph, with a verified fallback to eager execution."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch
from torch import Tensor, nn

from vpp.models.batch import Batch
from vpp.training.rng import fork_rng
from vpp.training.step import TrainingStep

WARM_UP_STEP_COUNT = 2
# Relative L2 differences that a replay may have from an eager step. Some kernels sum in an
# arbitrary order, and optimizers amplify that noise where the gradient is near zero.
TOLERANCES = {"loss": 0.01, "gradient": 0.05, "update": 0.3}


class GraphedStep:
    """Runs `step` on rows of `breaths`. The first call captures it for that call's batch size."""

    def __init__(self, step: TrainingStep, breaths: Batch) -> None:
        self.fallback_reason: str | None = None  # set if the steps run eagerly
        self._step = step
        self._breaths = breaths
        self._indices = torch.empty(0)
        self._losses = step.loss_scale.new_zeros(2)
        self._replay: Callable[[], None] | None = None
        self._is_verified = False
        self._has_rnn_dropout = any(
            isinstance(module, nn.RNNBase) and module.dropout > 0 for module in step.model.modules()
        )

    def __call__(self, indices: Tensor) -> Tensor:
        """Train on the breaths at `indices`. The next call overwrites the returned losses."""
        if not self._replay and not self.fallback_reason:
            self._indices = indices.clone()
            self._prepare_replay()
        if not self._replay:
            return self._step(self._breaths.take(indices))
        self._indices.copy_(indices)
        self._replay()
        self._step.run_host_part()
        return self._losses

    def handle_reseed(self) -> None:
        """Discard the graph if it uses cuDNN's dropout state, which a new seed reallocates."""
        if self._has_rnn_dropout:
            self._replay = None

    def _prepare_replay(self) -> None:
        """Set `_replay` or `fallback_reason`."""
        try:
            if not self._is_verified:
                self.fallback_reason = self._capture_and_compare()
                self._is_verified = True
                self.handle_reseed()
            if not self._replay and not self.fallback_reason:
                self._initialize_rnn_dropout()
                self._replay = capture_graph(self._run_capturable_part, self._indices.device)
        except Exception as error:  # a user's network can raise anything; eager steps re-raise it
            first_line = str(error).strip().partition("\n")[0]
            self.fallback_reason = f"capture failed ({type(error).__name__}: {first_line})"
        if self.fallback_reason:
            self._replay = None

    def _capture_and_compare(self) -> str | None:
        """Set `_replay`, and return how it differs from an eager step, or None if it does not."""
        device = self._indices.device

        def capture_and_replay() -> None:
            self._replay = capture_graph(self._run_capturable_part, device)
            self._replay()

        with _use_capture_stream(device):  # libraries allocate their workspaces per stream
            for _ in range(WARM_UP_STEP_COUNT):
                expected = self._run_and_roll_back(self._run_capturable_part)
        gc.collect()  # the destructor of an earlier trial's graph would invalidate the capture
        actual = self._run_and_roll_back(capture_and_replay)
        for name, tolerance in TOLERANCES.items():
            difference, norm = (actual[name] - expected[name]).norm(), expected[name].norm()
            if not difference <= tolerance * norm:
                return (
                    f"the {name} of its first replay differs from an eager step's by "
                    f"{difference / norm:.1%}, over the tolerance of {tolerance:.0%}"
                )
        return None

    def _run_and_roll_back(self, run_step: Callable[[], None]) -> dict[str, Tensor]:
        """Return the results of `run_step`, keyed like TOLERANCES, and undo its state changes."""
        optimizer = self._step.optimizer
        tensors = [tensor.detach() for tensor in self._step.get_state_tensors()]
        snapshot = [tensor.clone() for tensor in tensors]

        def flatten_parameters() -> Tensor:
            return torch.cat([parameter.detach().flatten() for parameter in optimizer.parameters])

        initial_parameters = flatten_parameters()
        self._losses.zero_()  # so that a replay that does nothing differs
        optimizer.gradient.zero_()
        try:
            with fork_rng(self._indices.device):
                self._initialize_rnn_dropout()
                run_step()
            return {
                "loss": self._losses.clone(),
                "gradient": optimizer.gradient.clone(),
                "update": flatten_parameters() - initial_parameters,
            }
        finally:
            for tensor, saved_tensor in zip(tensors, snapshot, strict=True):
                tensor.copy_(saved_tensor)

    def _run_capturable_part(self) -> None:
        self._losses.copy_(self._step.run_capturable_part(self._breaths.take(self._indices)))

    def _initialize_rnn_dropout(self) -> None:
        """Make cuDNN seed its dropout state now: that reads from the device, so capture cannot."""
        device = self._indices.device
        if self._has_rnn_dropout and device.type == "cuda":
            rnn = nn.GRU(1, 1, num_layers=2, dropout=0.5, device=device)
            rnn(torch.zeros(1, 1, 1, device=device))


def capture_graph(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Record the kernels of `function` on `device`, and return a function that replays them."""
    torch.cuda.empty_cache()  # a graph has a private memory pool
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    with _use_capture_stream(device):
        graph.capture_begin(pool)
        try:
            with _forbid_synchronization():
                function()
        except BaseException:
            _abort_capture(graph, pool, device)
            raise
        graph.capture_end()
    return graph.replay


def _abort_capture(
    graph: torch.cuda.CUDAGraph, pool: tuple[int, int], device: torch.device
) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # CUDA invalidated the capture, and torch leaves its allocator and its RNG in capture mode.
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(device.index, pool)
        recovery_graph = torch.cuda.CUDAGraph()
        recovery_graph.capture_begin()
        torch.zeros(1, device=device)
        recovery_graph.capture_end()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a side stream, since the default stream cannot be captured."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(_get_capture_stream(device)):
            yield
    finally:
        torch.cuda.synchronize(device)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make a host read raise in torch, before it reaches CUDA and invalidates the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
