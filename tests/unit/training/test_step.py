"""The training step's requirements for CUDA graph capture, checked on the CPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support.networks import (
    BUILT_IN_NETWORKS,
    has_equal_weights,
    make_tiny_recipe,
    make_trainer,
    train_to_completion,
)
from vpp.simulator import simulate
from vpp.training import cuda_graph
from vpp.training.step import INITIAL_LOSS_SCALE, TrainingStep

BREATHS = simulate(22)
HOST_READ_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OperationRecorder(TorchDispatchMode):
    """Records each operation with its scalar arguments and the shapes and dtypes of its tensors."""

    def __init__(self):
        super().__init__()
        self.operations = []
        self.host_transfers = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        signature = tree_map_only(
            torch.Tensor, lambda x: (x.shape, x.dtype), (args, kwargs, result)
        )
        self.operations.append(repr((function, signature)))
        is_mask_write = function.overloadpacket is torch.ops.aten.index_put_ and any(
            index.dtype == torch.bool for index in tree_leaves(args[1]) if index is not None
        )
        is_upload = function is torch.ops.aten.lift_fresh.default  # torch.tensor(...)
        if HOST_READ_TAGS & set(function.tags) or is_mask_write or is_upload:
            self.host_transfers.append(function)
        return result


@pytest.mark.parametrize(
    "transfer",
    [
        lambda values: values.sum().item(),
        lambda values: bool(values.any()),
        lambda values: values[values > 0],
        lambda values: values.index_put_([values > 0], values[0]),
        lambda values: torch.tensor([1.0, 2.0]),
    ],
)
def test_recorder_detects_host_transfer(transfer):
    values = torch.ones(3)
    with OperationRecorder() as recorder:
        transfer(values)
    assert recorder.host_transfers


@pytest.mark.parametrize(("name", "network_index"), BUILT_IN_NETWORKS)
def test_captured_operations_repeat_and_transfer_nothing(name, network_index, monkeypatch):
    recipe = make_tiny_recipe(name, batch_size=4, final_fit=False)
    trainer = make_trainer(recipe, BREATHS, index=network_index * recipe.folds)
    trainer.step = TrainingStep(trainer.model, False, trainer.trial.network.mixed_precision)
    run_capturable_part, recorders = trainer.step.run_capturable_part, []

    def record_step(batch):
        with OperationRecorder() as recorder:
            recorders.append(recorder)
            return run_capturable_part(batch)

    trainer.step(trainer.data.breaths)  # the warm-up fills caches
    monkeypatch.setattr(trainer.step, "run_capturable_part", record_step)
    for method in ("tolist", "numpy"):  # these read a CPU tensor without dispatching
        original = getattr(torch.Tensor, method)

        def read_tensor(tensor, original=original):
            assert not torch._C._len_torch_dispatch_stack(), f"the step calls {original}"
            return original(tensor)

        monkeypatch.setattr(torch.Tensor, method, read_tensor)
    train_to_completion(trainer)

    assert len(trainer.data.train_indices) % 4  # the last batch must be filled
    assert len(recorders) == 6
    assert any("backward" in operation for operation in recorders[0].operations)
    for recorder in recorders:
        assert recorder.operations == recorders[0].operations
        assert not recorder.host_transfers


def make_step(scale_loss, **overrides):
    """Return a step whose body's output passes through float16, and a batch for it."""
    trainer = make_trainer(make_tiny_recipe("gru", dropout=0, **overrides), BREATHS)
    trainer.model.body.register_forward_hook(
        lambda module, inputs, output: output._replace(hidden=output.hidden.half())
    )
    return TrainingStep(trainer.model, False, scale_loss), trainer.data.breaths


def test_loss_scaling_prevents_float16_underflow():
    gradients = []
    for scale_loss in (False, True):
        step, batch = make_step(scale_loss, loss="mae")
        step.model.head.weight.data *= 1e-6
        step(batch)
        gradients.append(step.model.body.gru.weight_ih_l0.grad)
    assert not gradients[0].any()
    assert gradients[1].all()


def test_loss_scaling_keeps_gradient_and_recovers_from_overflow():
    (reference, batch), (step, _) = make_step(False), make_step(True)
    reference(batch)
    step.loss_scale.fill_(2**24)
    step(batch)
    assert (step.loss_scale, step.optimizer.gradient.any()) == (2**23, False)
    step.loss_scale.fill_(INITIAL_LOSS_SCALE)
    step(batch)
    assert step.loss_scale > INITIAL_LOSS_SCALE
    torch.testing.assert_close(
        step.optimizer.gradient, reference.optimizer.gradient, atol=0.01, rtol=0.01
    )


def test_gradient_is_clipped_like_torch():
    (reference, batch), (step, _) = make_step(False), make_step(False, clip_gradient=0.5)
    reference(batch)
    assert torch.nn.utils.clip_grad_norm_(reference.model.parameters(), 0.5) > 1
    step(batch)
    torch.testing.assert_close(step.optimizer.gradient, reference.optimizer.gradient)


def capture_function(function, device):
    return function


def capture_nothing(function, device):
    return lambda: None


def capture_with_frozen_rng(function, device):
    def replay_graph():
        torch.manual_seed(0)
        function()

    return replay_graph


def fail_capture(function, device):
    function()
    raise RuntimeError("operation not permitted\nwhen stream is capturing")


@pytest.mark.parametrize(
    ("capture", "optimizer", "expected_reason"),
    [
        (capture_function, "muon", "None"),
        (capture_function, "soap", "None"),
        (capture_nothing, "adamw", "loss of its first replay differs from an eager step's by 100"),
        (capture_with_frozen_rng, "muon", "first replay differs"),
        (fail_capture, "muon", "capture failed (RuntimeError: operation not permitted)"),
    ],
)
def test_graphed_step_equals_eager_step_whether_or_not_capture_works(
    capture, optimizer, expected_reason, monkeypatch
):
    monkeypatch.setattr(cuda_graph, "capture_graph", capture)
    monkeypatch.setattr(cuda_graph.gc, "collect", lambda: 0)  # slow in a large test process
    recipe = make_tiny_recipe(optimizer=optimizer, batch_size=4, layers=2, dropout=0.1)
    eager, graphed = make_trainer(recipe, BREATHS), make_trainer(recipe, BREATHS)
    graphed.graphed_step = cuda_graph.GraphedStep(graphed.step, graphed.data.breaths)
    assert has_equal_weights(train_to_completion(graphed), train_to_completion(eager))
    assert graphed.history == eager.history
    assert expected_reason in str(graphed.graph_fallback_reason)
