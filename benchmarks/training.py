"""Training speed: four bidirectional LSTM layers of 128, in vpp's trainer and in a plain loop.

python -m benchmarks.training [--breaths 2000] [--epochs 4] [--seeds 3] [--device cuda]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from vpp.data.breaths import Breaths
from vpp.features import build_examples
from vpp.models.batch import Batch
from vpp.models.lstm import Body
from vpp.models.trial import Trial
from vpp.recipes import Network, Recipe
from vpp.simulator import simulate
from vpp.training.folds import assign_folds
from vpp.training.planning import plan_trials
from vpp.training.schedules import compute_learning_rate_factor
from vpp.training.trainer import Trainer

TARGET_SPEEDUPS = {"cpu": 2.5, "cuda": 4}


def train_with_vpp(breaths: Breaths, trial: Trial, device: str) -> float:
    """Return the final validation MAE of `trial` in vpp's trainer."""
    trainer = Trainer(trial, build_examples(breaths, None, "winners", 32), None, device)
    return list(trainer.train_epochs())[-1].validation_mae


def train_with_plain_loop(breaths: Breaths, trial: Trial, device: str) -> float:
    """Return the final validation MAE of `trial` with a DataLoader, 80 steps and float32."""
    torch.manual_seed(trial.seed)
    examples = build_examples(breaths, None, "winners", 80)
    data = Batch.from_examples(examples)
    held_out_mask = torch.from_numpy(assign_folds(examples, trial.folds) == trial.fold)
    train_features = data.features[~held_out_mask].flatten(0, 1)
    features = (data.features - train_features.mean(0)) / train_features.std(0)
    pressure_std, pressure_mean = torch.std_mean(
        data.pressure[~held_out_mask][data.scored[~held_out_mask]]
    )
    train_loader, validation_loader = (
        DataLoader(
            TensorDataset(features[mask], data.pressure[mask], data.scored[mask]),
            trial.batch_size,
            shuffle=True,
        )
        for mask in (~held_out_mask, held_out_mask)
    )
    body, head = Body(len(examples.names), trial.network), nn.Linear(Body.outputs, 1)
    modules = nn.ModuleList([body, head]).to(device)
    optimizer = torch.optim.AdamW(modules.parameters(), trial.network.learning_rate, weight_decay=0)
    step_count = trial.epochs * len(train_loader)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: compute_learning_rate_factor("one_cycle", step / step_count, [])
    )

    def compute_errors(batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, pressure, scored = (tensor.to(device) for tensor in batch)
        return (head(body(inputs).hidden)[..., 0] * pressure_std + pressure_mean - pressure)[
            scored
        ].abs()

    for _ in range(trial.epochs):
        for batch in train_loader:
            optimizer.zero_grad()
            compute_errors(batch).mean().backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            mae = torch.cat([compute_errors(batch) for batch in validation_loader]).mean().item()
    return mae


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--breaths", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", choices=TARGET_SPEEDUPS, default="cpu")
    options = parser.parse_args()

    torch.set_num_threads(1)
    clock = time.process_time if options.device == "cpu" else time.perf_counter
    network = Network(width=128, layers=4, batch_size=64, epochs=options.epochs)
    breaths = simulate(options.breaths)
    trials = plan_trials(Recipe(networks=[network], seeds=options.seeds), len(breaths))
    trials = [trial for trial in trials if trial.fold == 0]
    processed_breath_count = len(trials) * options.epochs * len(breaths) * 4 / 5

    target = f"{TARGET_SPEEDUPS[options.device]} times the speed, with no higher MAE"
    print(f"{len(breaths):,} simulated breaths. Target: {target}.")
    loops: dict[str, Callable[[Breaths, Trial, str], float]] = {
        "plain loop": train_with_plain_loop,
        "vpp": train_with_vpp,
    }
    baseline = None
    for name, loop in loops.items():
        loop(simulate(100), trials[0].model_copy(update={"epochs": 1}), options.device)  # warm up
        start = clock()
        maes = [loop(breaths, trial, options.device) for trial in trials]
        speed = processed_breath_count / (clock() - start)
        baseline = baseline or speed
        print(
            f"{name:12}{speed:7.0f} breaths/s {speed / baseline:5.1f} times   "
            f"validation MAE {np.mean(maes):.3f} ± {np.std(maes):.3f}"
        )


if __name__ == "__main__":
    main()
