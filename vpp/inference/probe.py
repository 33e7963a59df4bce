"""A model's probe: simulated breaths, and each stage's reference output for them at save time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.features import FeatureSet, build_examples
from vpp.inference.manifest import Manifest
from vpp.inference.member import Member, build_batches
from vpp.inference.postprocessing import postprocess_outputs
from vpp.matcher import Matches, Method
from vpp.models.batch import Batch
from vpp.models.threads import map_on_threads
from vpp.rig import U_IN_MAX
from vpp.serialization import load_arrays, save_arrays
from vpp.simulator import simulate

PROBE_FILE_NAME = "probe.safetensors"
BREATH_COUNT = 12  # for features and the matcher; covers the rig's nine lungs
NETWORK_BREATH_COUNT = 8  # networks read the first breaths only: one CPU block for each member
SHORT_BREATH_STEPS = 20
STAGES = ("overridden", "snapped", "pressure")  # fields of Prediction

# Processors round float32 differently. A member's tolerance is this fraction of the training
# pressures' standard deviation, plus a multiple of the change in its output when its input changes
# by a few float32 ulps, so that an ill-conditioned network gets more.
BASE_TOLERANCE = 5e-5
INPUT_PERTURBATION = 5e-7
SENSITIVITY_FACTOR = 20

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class Probe:
    """Each stage's stored result is the next stage's input, so stages are verified separately."""

    breaths: Breaths  # with their true pressures
    blind_matches: Matches
    guided_matches: Matches
    features: dict[str, Arrays]  # by `FeatureSet.key`, then by column name
    outputs: list[np.ndarray]  # for each member, (2, NETWORK_BREATH_COUNT, window)
    tolerances: list[float]  # for each member, in the pressure's units
    stages: Arrays  # the pressures after each post-processing stage

    @classmethod
    def record(cls, manifest: Manifest, members: Sequence[Member]) -> Self:
        # A user's feature may need breaths of full length, if its training breaths all were.
        has_short_breath = not any(m.trial.network.references["features"] for m in members)
        breaths = _simulate_probe_breaths(manifest, has_short_breath)
        breaths = manifest.input_profile.add_sample_columns(breaths)
        blind_matches = guided_matches = Matches.create_empty(breaths.length)
        if manifest.match:
            blind_matches = matcher.match_blind(breaths.without_pressure())
            guided_matches = match_with_true_prior(breaths, blind_matches)
        probe = cls(
            breaths=breaths,
            blind_matches=blind_matches,
            guided_matches=guided_matches,
            features=_record_features(breaths, members),
            outputs=[],
            tolerances=[],
            stages={},
        )
        pairs = list(zip(members, probe.build_batches(members), strict=True))
        results = map_on_threads(lambda pair: _record_output(*pair), pairs)
        outputs, tolerances = map(list, zip(*results, strict=True))
        probe = replace(probe, outputs=outputs, tolerances=tolerances)
        return replace(probe, stages=probe.compute_stages(manifest))

    def build_batches(self, members: Sequence[Member]) -> list[Batch]:
        subset = slice(NETWORK_BREATH_COUNT)
        breaths = self.breaths.take(subset).without_pressure()
        return build_batches(members, breaths, self.blind_matches.take(subset), is_probe=True)

    def compute_stages(self, manifest: Manifest) -> Arrays:
        """Post-process the stored outputs. No rounding difference can then cross a sensor level."""
        subset = slice(NETWORK_BREATH_COUNT)
        prediction = postprocess_outputs(
            manifest,
            self.breaths.take(subset).without_pressure(),
            self.blind_matches.take(subset),
            self.outputs,
            guided_matches=self.guided_matches.take(subset),
        )
        return {name: getattr(prediction, name) for name in STAGES}

    def save(self, path: Path) -> None:
        sections = {
            "breaths": self.breaths.get_arrays(),
            "blind_matches": self.blind_matches.get_arrays(),
            "guided_matches": self.guided_matches.get_arrays(),
            "outputs": {str(index): output for index, output in enumerate(self.outputs)},
            "stages": self.stages,
            **{f"features/{name}": columns for name, columns in self.features.items()},
        }
        # Feature sets have many columns in common. Equal arrays are stored once.
        keys: dict[tuple, str] = {}
        arrays: Arrays = {}

        def store_array(array: np.ndarray) -> str:
            key = keys.setdefault((array.shape, array.dtype, array.tobytes()), str(len(keys)))
            arrays[key] = array
            return key

        index = {
            section: {name: store_array(array) for name, array in content.items()}
            for section, content in sections.items()
        }
        save_arrays(path, arrays, {"index": index, "tolerances": self.tolerances})

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, header = load_arrays(path)
        sections = {
            section: {name: arrays[key] for name, key in keys.items()}
            for section, keys in header["index"].items()
        }
        breaths = Breaths.from_arrays(sections["breaths"])
        no_matches = Matches.create_empty(breaths.length)  # defaults for newer fields
        return cls(
            breaths=breaths,
            blind_matches=replace(no_matches, **sections["blind_matches"]),
            guided_matches=replace(no_matches, **sections["guided_matches"]),
            features={
                section.removeprefix("features/"): columns
                for section, columns in sections.items()
                if section.startswith("features/")
            },
            outputs=list(sections["outputs"].values()),
            tolerances=header["tolerances"],
            stages=sections["stages"],
        )


def compute_output(member: Member, batch: Batch) -> np.ndarray:
    """Return (2, breaths, window), with 0 at unscored steps, which no prediction reads."""
    return np.where(batch.scored.numpy(), member.predict(batch, np.arange(len(batch.scored))), 0)


def compute_columns(breaths: Breaths, feature_set: FeatureSet, window: int) -> Arrays:
    """Return the columns of `feature_set`, truncated to `window` and the longest breath."""
    window = min(window, breaths.length.max())
    feature_set = replace(feature_set, zeroes_non_finite=True)
    return build_examples(breaths.without_pressure(), None, feature_set, window).get_columns()


def match_with_true_prior(breaths: Breaths, blind_matches: Matches) -> Matches:
    """Run the second match with a prior that doesn't depend on any network."""
    return matcher.match_guided(breaths.without_pressure(), blind_matches, breaths.truth)


def _record_features(breaths: Breaths, members: Sequence[Member]) -> dict[str, Arrays]:
    windows = {m.trial.feature_set: m.window for m in sorted(members, key=lambda m: m.window)}
    return {
        feature_set.key: compute_columns(breaths, feature_set, window)
        for feature_set, window in windows.items()
    }


def _record_output(member: Member, batch: Batch) -> tuple[np.ndarray, float]:
    """Return the member's output for `batch`, and the tolerance for reproducing it."""
    output = compute_output(member, batch)
    noise = torch.randn(batch.per_step.shape, generator=torch.Generator().manual_seed(0))
    perturbed = batch._replace(per_step=batch.per_step * (1 + INPUT_PERTURBATION * noise))
    change = np.abs(compute_output(member, perturbed) - output)
    sensitivity = float(change.max(where=np.isfinite(change), initial=0))
    spread = member.model.pressure_scaler.spread.item()
    return output, BASE_TOLERANCE * spread + SENSITIVITY_FACTOR * sensitivity


def _simulate_probe_breaths(manifest: Manifest, has_short_breath: bool) -> Breaths:
    """Return breaths with the trained lungs, a stall, clipped steps and each match method."""
    candidates = simulate(1000, seed=3)  # this seed includes a stall during an inhale
    starts = candidates.bounds[:-1]
    masks = [candidates.u_in <= 0, candidates.u_in >= U_IN_MAX]
    if manifest.match:
        matches = match_with_true_prior(candidates, matcher.match_blind(candidates))
        masks += [matches.method == method for method in reversed(Method) if method]
    inhale_intervals = np.diff(candidates.time_step, prepend=0) * candidates.scored
    scores = [np.maximum.reduceat(inhale_intervals, starts)]
    for mask in masks:  # as near as possible to half of the inhale
        balance = np.add.reduceat((mask - 0.5) * candidates.scored, starts)
        scores.append(-np.abs(balance))
    indices = dict.fromkeys([*(score.argmax() for score in scores), *range(BREATH_COUNT)])
    breaths = candidates.take(np.array(list(indices)[:BREATH_COUNT]))

    length = breaths.length.copy()
    if has_short_breath:
        length[NETWORK_BREATH_COUNT - 1] = SHORT_BREATH_STEPS
    row_mask = breaths.step < breaths.repeat_per_step(length)
    profile = manifest.input_profile
    lungs = np.resize(list(product(profile.resistance, profile.compliance)), (BREATH_COUNT, 2))
    return replace(
        breaths,
        length=length,
        resistance=lungs[:, 0].copy(),
        compliance=lungs[:, 1].copy(),
        **{name: getattr(breaths, name)[row_mask] for name in Breaths.PER_STEP},
    )
