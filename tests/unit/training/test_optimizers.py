from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from vpp.recipes import Network
from vpp.training.optimizers import build_optimizer


def test_qhadam_follows_published_update_rule():
    model = torch.nn.Linear(3, 1, bias=False)
    optimizer = build_optimizer(model, Network(optimizer="qhadam", learning_rate=0.1))
    expected = model.weight.detach().double().numpy()
    mean = mean_square = 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(10, 1, 3)), start=1):
        model.weight.grad.copy_(torch.tensor(gradient))
        optimizer.step()
        mean = 0.995 * mean + 0.005 * gradient
        mean_square = 0.999 * mean_square + 0.001 * gradient**2
        direction = 0.3 * gradient + 0.7 * mean / (1 - 0.995**step)
        expected -= 0.1 * direction / np.sqrt(mean_square / (1 - 0.999**step))
    np.testing.assert_allclose(model.weight.detach(), expected, atol=1e-5)


def compare_updates(model, config, build_references):
    """Return each parameter's relative difference from `build_references` after six steps."""
    initial = [parameter.detach().clone() for parameter in model.parameters()]
    reference_parameters = [
        nn.Parameter(tensor.flatten(1) if tensor.ndim > 2 else tensor)
        for tensor in deepcopy(initial)
    ]
    optimizer, references = build_optimizer(model, config), build_references(reference_parameters)
    pairs = list(zip(model.parameters(), reference_parameters, strict=True))
    for learning_rate in np.linspace(0.1, 0.01, 6):
        for parameter, reference_parameter in pairs:
            reference_parameter.grad = torch.randn_like(reference_parameter)
            parameter.grad.copy_(reference_parameter.grad.view_as(parameter))
        optimizer.set_learning_rate(learning_rate)
        optimizer.step()
        for reference in references:
            reference.param_groups[0]["lr"] = learning_rate
            reference.step()
    return [
        (actual - expected.view_as(actual)).norm().item() / (actual - start).norm().item()
        for (actual, expected), start in zip(pairs, initial, strict=True)
    ]


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_adam_matches_torch_reference(name):
    torch.manual_seed(0)
    differences = compare_updates(
        nn.Linear(9, 12),
        Network(optimizer=name.lower(), weight_decay=0.5),
        lambda parameters: [getattr(torch.optim, name)(parameters, weight_decay=0.5)],
    )
    assert max(differences) < 1e-5


def test_muon_matches_torch_reference():
    torch.manual_seed(0)
    matrix_layers = [nn.Linear(8, 24), nn.Linear(40, 9), nn.Linear(8, 24), nn.Conv1d(6, 10, 5)]
    model = nn.Sequential(*matrix_layers, nn.Linear(24, 7))
    matrix_indices, vector_indices = (0, 2, 4, 6), (1, 3, 5, 7, 8, 9)

    def build_references(parameters):
        matrices = [parameters[index] for index in matrix_indices]
        vectors = [parameters[index] for index in vector_indices]
        return [
            torch.optim.Muon(
                matrices, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW(vectors, betas=(0.9, 0.99), weight_decay=0),
        ]

    config = Network(optimizer="muon", weight_decay=0.5)
    differences = compare_updates(model, config, build_references)
    assert max(differences[index] for index in matrix_indices) < 0.02  # torch's is in bfloat16
    assert max(differences[index] for index in vector_indices) < 1e-5


@pytest.mark.parametrize("model", [nn.Linear(2, 2), nn.Linear(8, 8, bias=False)])
def test_muon_updates_model_without_matrices_or_without_vectors(model):
    initial_weight = model.weight.detach().clone()
    optimizer = build_optimizer(model, Network(optimizer="muon", weight_decay=0.1))
    optimizer.gradient.fill_(1)
    optimizer.step()
    assert (model.weight < initial_weight).all()
