"""Training speed of each built-in recipe's networks, in vpp's trainer and in a plain loop.

python -m benchmarks.recipe_speed [--device cpu] [--breaths N] [--seconds 2] [RECIPE ...]

The plain loop trains the same body with the same batch size: a DataLoader, all 80 steps, autocast
with a GradScaler, and AdamW. Both speeds are of whole epochs with validation, after a warm-up one.
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from vpp.features import Examples, build_examples
from vpp.matcher import match_blind
from vpp.models.batch import Batch
from vpp.models.model import PressureModel
from vpp.models.trial import Trial
from vpp.recipes import list_built_in_recipes, load_recipe
from vpp.simulator import simulate
from vpp.training.folds import assign_folds
from vpp.training.gpu_sizing import size_for_gpu
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer

H100_TARGET_SPEEDUPS = {"best": 4, "quick": 10}
FULL_BREATH_COUNTS = (75_450, 50_300)  # the competition's, which "auto" settings resolve for
DEFAULT_BREATH_COUNTS = {"cpu": 100, "cuda": 20_480}


def build_plain_epoch(
    trial: Trial, examples: Examples, device: str, use_autocast: bool
) -> Callable[[], object]:
    """Return a function that trains and validates one epoch of `trial` in a plain loop."""
    data = Batch.from_examples(examples)
    model = PressureModel(trial.network, len(examples.names))
    model.fit_scalers(data)
    tensors = model.feature_scaler(data.features), model.pressure_scaler(data.pressure), data.scored
    held_out_mask = torch.from_numpy(assign_folds(examples, trial.folds) == trial.fold)
    train_loader, validation_loader = (
        DataLoader(
            TensorDataset(*(tensor[mask] for tensor in tensors)),
            trial.batch_size,
            shuffle=True,
            pin_memory=device == "cuda",
        )
        for mask in (~held_out_mask, held_out_mask)
    )
    body, head = model.body.to(device), nn.Linear(model.body.outputs, 1).to(device)
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()])
    scaler = torch.amp.GradScaler(device, enabled=device == "cuda")

    def compute_mae(batch: list[torch.Tensor]) -> torch.Tensor:
        features, pressure, scored = (tensor.to(device, non_blocking=True) for tensor in batch)
        with torch.autocast(device, enabled=use_autocast):
            errors = (head(body(features).hidden)[..., 0] - pressure).abs()
        return (errors * scored).sum() / scored.sum()

    def run_epoch() -> float:
        body.train()
        for batch in train_loader:
            optimizer.zero_grad()
            scaler.scale(compute_mae(batch)).backward()
            scaler.step(optimizer)
            scaler.update()
        body.eval()
        with torch.no_grad():
            return torch.stack(list(map(compute_mae, validation_loader))).mean().item()

    return run_epoch


def measure_epoch_seconds(run_epoch: Callable[[], object], device: str, seconds: float) -> float:
    """Return the mean time of `run_epoch`, which synchronizes, over at least `seconds`."""
    clock = time.process_time if device == "cpu" else time.perf_counter
    run_epoch()
    start_time, epoch_count = clock(), 0
    while not epoch_count or clock() - start_time < seconds:
        run_epoch()
        epoch_count += 1
    return (clock() - start_time) / epoch_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list_built_in_recipes())
    parser.add_argument("--device", choices=DEFAULT_BREATH_COUNTS, default="cuda")
    parser.add_argument("--breaths", type=int)
    parser.add_argument("--seconds", type=float, default=2, help="minimum time per measurement")
    options = parser.parse_args()
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error(f"--device is cuda, but torch {torch.__version__} can use no GPU")

    torch.set_num_threads(1)
    breaths = simulate(options.breaths or DEFAULT_BREATH_COUNTS[device])
    matches = match_blind(breaths)
    device_name = torch.cuda.get_device_name() if device == "cuda" else "one CPU thread"
    print(f"Breaths a second: {len(breaths):,} simulated, {device_name}, torch {torch.__version__}")
    print(
        f"{'network':28}{'batch':>6}{'plain loop':>12}{'vpp, eager':>12}{'vpp':>10}{'times':>7}"
        "  H100 target"
    )
    for name in options.recipes:
        recipe = size_for_gpu(load_recipe(name), FULL_BREATH_COUNTS[0], lambda: device == "cuda")
        trials = plan_trials(recipe, *FULL_BREATH_COUNTS)
        for trial in (t for t in trials if (t.fold, t.seed) == (0, recipe.first_seed)):
            trial = trial.model_copy(update={"epochs": 10**6})
            features = trial.network.features
            examples = build_examples(breaths, matches, features, recipe.window)
            trainer, eager_trainer = (Trainer(trial, examples, None, device) for _ in range(2))
            eager_trainer.graphed_step = None
            plain_epoch = build_plain_epoch(
                trial,
                build_examples(breaths, None, features, 80),
                device,
                use_autocast=device == "cuda" or trainer.use_bfloat16,
            )
            plain_speed, eager_speed, speed = (
                len(trainer.data.train_indices)
                / measure_epoch_seconds(run, device, options.seconds)
                for run in (plain_epoch, eager_trainer.continue_epoch, trainer.continue_epoch)
            )
            print(
                f"{f'{name}: {trial.network.name}':28}{trial.batch_size:6}{plain_speed:12,.0f}"
                f"{eager_speed:12,.0f}{speed:10,.0f}{speed / plain_speed:7.1f}"
                f"  {H100_TARGET_SPEEDUPS.get(name, '')}",
                flush=True,
            )
            if trainer.graph_fallback_reason:
                print(f"  without a CUDA graph, since {trainer.graph_fallback_reason}")


if __name__ == "__main__":
    main()
