"""The predictor: an ensemble, the matcher and post-processing. Every prediction uses it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.data.profile import InputProfile
from vpp.data.validation import validate_breaths
from vpp.errors import InputError, RunError
from vpp.inference import version_1
from vpp.inference.calibration import calibrate_intervals
from vpp.inference.coverage import MatchProfile
from vpp.inference.ensembling import (
    MemberGroup,
    get_group_slices,
    normalize_weights,
    validate_blend_weights,
)
from vpp.inference.exhale import ExhaleCurve
from vpp.inference.manifest import Manifest
from vpp.inference.member import Member, build_batches
from vpp.inference.postprocessing import override_outputs, postprocess_outputs
from vpp.inference.prediction import Prediction
from vpp.inference.probe import PROBE_FILE_NAME, Probe
from vpp.inference.refinement import RefinementLimits
from vpp.inference.stored_code import UntrustedCodeError, is_in_own_store, verify_code, write_code
from vpp.inference.verification import verify_probe
from vpp.matcher.matches import Matches
from vpp.models.threads import map_on_threads
from vpp.recipes import Recipe
from vpp.rig import is_on_sensor_grid
from vpp.serialization import IncompatibleModelError, hash_file
from vpp.simulator.timing import is_simulated

CHUNK_BREATH_COUNT = 2048  # per thread and call, which bounds memory


@dataclass(frozen=True, eq=False)
class Predictor:
    """Trained `members` on `device`, in the order of the groups in `manifest`."""

    manifest: Manifest
    members: Sequence[Member]
    device: str = "cpu"

    @classmethod
    def assemble(cls, recipe: Recipe, members: Sequence[Member], train: Breaths) -> Self:
        """Return a predictor for `members`, with a manifest fitted to their `train` breaths."""
        weights = {network.name: network.weight for network in recipe.networks}
        by_network = {n: [m for m in members if m.trial.network.name == n] for n in weights}
        on_grid = is_on_sensor_grid(train.truth[train.scored])
        match = recipe.match and on_grid and all(member.matches_agree for member in members)
        manifest = Manifest(
            groups=[
                MemberGroup(
                    network=name, weight=weights[name], member_weights=[1] * len(network_members)
                )
                for name, network_members in by_network.items()
                if network_members
            ],
            snap=on_grid,
            match=match,
            input_profile=InputProfile.fit(train, min(member.window for member in members)),
            match_profile=MatchProfile.fit(train) if match else None,
            refinement=RefinementLimits() if match else None,
            exhale=ExhaleCurve.fit(train),
            simulated=is_simulated(train),
        )
        return cls(manifest, list(chain.from_iterable(by_network.values())))

    @classmethod
    def merge(cls, predictors: Sequence[Self], weights: Sequence[float] | None = None) -> Self:
        """Return the blend of `predictors`. `weights` are independent of their member counts."""
        weights = normalize_weights(validate_blend_weights(weights, len(predictors)))
        manifests = [predictor.manifest for predictor in predictors]
        if len({source.snap for source in manifests}) > 1:
            raise InputError(
                "The runs of a blend must be trained on pressures from one sensor; got runs both "
                "on and off the rig's sensor grid."
            )
        manifest = Manifest(
            groups=[
                group
                for predictor, weight in zip(predictors, weights, strict=True)
                for group in predictor._get_network_groups(total_weight=weight)
            ],
            snap=manifests[0].snap,
            match=any(source.match for source in manifests),
            input_profile=InputProfile.intersect([source.input_profile for source in manifests]),
            match_profile=next(
                (source.match_profile for source in manifests if source.match), None
            ),
            refinement=next((source.refinement for source in manifests if source.refinement), None),
            exhale=manifests[0].exhale,
            simulated=any(source.simulated for source in manifests),
        )
        members = [member for predictor in predictors for member in predictor.members]
        return cls(manifest, members, predictors[0].device)

    def calibrate(self, train: Breaths) -> Self:
        """Return a copy with prediction intervals, fitted out of fold to its `train` breaths."""
        intervals = calibrate_intervals(self.manifest, train, self.predict_out_of_fold)
        return replace(self, manifest=self.manifest.model_copy(update={"intervals": intervals}))

    def save(self, directory: Path) -> None:
        """Write the members, their probe, their code and finally the manifest to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        names = self.manifest.member_file_names
        for member, name in zip(self.members, names, strict=True):
            member.save(directory / name)
        members = [member.to("cpu") for member in self.members]
        Probe.record(self.manifest, members).save(directory / PROBE_FILE_NAME)
        snapshots = [code for m in members for code in m.trial.network.code.values()]
        names += [PROBE_FILE_NAME, *write_code(directory, snapshots)]
        checksums = {name: hash_file(directory / name) for name in names}
        fields = {"checksums": checksums, "has_user_code": bool(snapshots)}
        self.manifest.model_copy(update=fields).save(directory)

    @classmethod
    def load(
        cls,
        path: Path | str,
        device: str = "cpu",
        *,
        name: str | None = None,
        trust_code: bool = False,
    ) -> Self:
        """Load a saved predictor, or raise InputError if it wouldn't give its stored predictions.

        The probe runs on the CPU, so that its tolerance doesn't depend on `device`. `name` is the
        model's location in error messages, where `path` is a temporary copy. A model with a
        user's code needs `trust_code`, unless it is in the default store.
        """
        directory = Path(path)
        manifest = Manifest.load(directory)
        if manifest.has_user_code and not (trust_code or is_in_own_store(directory)):
            raise UntrustedCodeError.for_model(name or directory)
        manifest.verify_checksums(directory)
        approve_code = partial(verify_code, directory) if manifest.has_user_code else None
        try:
            members = [
                Member.load(directory / file, approve_code) for file in manifest.member_file_names
            ]
            if manifest.checksums is None:
                members = list(map(version_1.add_column_names, members))
                version_1.verify_against_release(manifest, members)
            else:
                verify_probe(Probe.load(directory / PROBE_FILE_NAME), manifest, members)
        except IncompatibleModelError as error:
            raise IncompatibleModelError(
                f"The installed code cannot reproduce the predictions of {name or directory}: "
                f"{error}. Restore the code or the vpp version that saved the model, or train it "
                "again."
            ) from error
        return cls(manifest, [member.to(device) for member in members], device)

    def predict(
        self,
        breaths: Breaths,
        matches: Matches | None = None,
        *,
        name: str = "The input",
        details: bool = False,
    ) -> Prediction:
        """Check `breaths` against the input profile, and return the blend of all members.

        `matches` are the blind matches, if already computed. Errors call the input `name`.
        `details` adds the prediction intervals.
        """
        validate_breaths(self.manifest.input_profile, breaths, name)
        return self.predict_validated(breaths, matches, details=details)

    def predict_validated(
        self, breaths: Breaths, matches: Matches | None = None, *, details: bool = False
    ) -> Prediction:
        """Predict a shard of an input that has passed `validate_breaths` as a whole."""
        return self._predict_in_chunks(breaths, matches, out_of_fold=False, details=details)

    def predict_out_of_fold(self, breaths: Breaths, matches: Matches | None = None) -> Prediction:
        """Predict each of the training `breaths` with only the members that held it out."""
        return self._predict_in_chunks(breaths, matches, out_of_fold=True)

    def _predict_in_chunks(
        self, breaths: Breaths, matches: Matches | None, out_of_fold: bool, details: bool = False
    ) -> Prediction:
        known_matches = matches if self.manifest.match else Matches.create_empty(breaths.length)

        def predict_chunk(chunk: slice) -> Prediction:
            chunk_breaths = breaths.take(chunk).without_pressure()
            blind_matches = (
                matcher.match_blind(chunk_breaths)
                if known_matches is None
                else known_matches.take(chunk)
            )
            return self._predict_with_matches(chunk_breaths, blind_matches, out_of_fold, details)

        chunks = [
            slice(start, start + CHUNK_BREATH_COUNT)
            for start in range(0, len(breaths), CHUNK_BREATH_COUNT)
        ]
        # cuDNN would round to TF32, whose 10-bit mantissa changes the snapped pressures.
        disable_tf32 = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with nullcontext() if self.device == "cpu" else disable_tf32:
            return Prediction.concatenate(map_on_threads(predict_chunk, chunks))

    def _predict_with_matches(
        self, breaths: Breaths, matches: Matches, out_of_fold: bool, details: bool
    ) -> Prediction:
        held_out = self._get_held_out_mask(breaths) if out_of_fold else None

        def predict_subset(indices: np.ndarray, subset_matches: Matches) -> np.ndarray:
            subset = breaths.take(indices)
            eligible = None if held_out is None else held_out[:, indices]
            outputs = self._run_networks(subset, subset_matches, eligible)
            return override_outputs(self.manifest, subset, subset_matches, outputs, eligible)

        return postprocess_outputs(
            self.manifest,
            breaths,
            matches,
            self._run_networks(breaths, matches, held_out),
            held_out=held_out,
            predict_subset=predict_subset,
            details=details,
        )

    def _run_networks(
        self, breaths: Breaths, matches: Matches, held_out: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return (2, breaths, window) for each member, with zeros for the breaths that it skips."""
        # Fully matched breaths skip the networks, except out of fold, which scores them too.
        has_unmatched_step = np.logical_or.reduceat(
            breaths.scored & ~matches.matched, breaths.bounds[:-1]
        )
        batches = build_batches(self.members, breaths, matches, self.device)
        outputs = []
        for index, (member, batch) in enumerate(zip(self.members, batches, strict=True)):
            rows = np.flatnonzero(has_unmatched_step if held_out is None else held_out[index])
            output = np.zeros((2, len(breaths), member.window), np.float32)
            output[:, rows] = member.predict(batch, rows)
            if not np.isfinite(output).all():
                raise RunError(
                    f"Network {member.trial.network.name!r} predicted NaN or infinity. Check the "
                    "input for extreme values."
                )
            outputs.append(output)
        return outputs

    def _get_held_out_mask(self, breaths: Breaths) -> np.ndarray:
        """Return (members, breaths): whether the member was trained without the breath."""
        held_out = np.array([np.isin(breaths.breath_id, m.held_out) for m in self.members])
        for members in get_group_slices(self.manifest.groups):
            if len(unknown_ids := breaths.breath_id[~held_out[members].any(axis=0)]):
                raise InputError(f"No network held out breath {unknown_ids[0]} in training.")
        return held_out

    def _get_network_groups(self, total_weight: float) -> list[MemberGroup]:
        """Return one group for each network of each run; their weights sum to `total_weight`."""
        groups = self.manifest.groups
        if groups[0].network is None:
            groups = version_1.split_by_network(groups[0], self.members)
        weights = normalize_weights([group.weight for group in groups], total_weight)
        return [g.model_copy(update={"weight": w}) for g, w in zip(groups, weights, strict=True)]
