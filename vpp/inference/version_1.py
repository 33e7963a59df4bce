"""Models of format version 1, which store no column names, probe or member groups.

version_1_probe.safetensors replaces their probe. Release 0.1.0 computed it from simulated
breaths: its four feature sets' columns, its matches, the outputs of `build_reference_member` for
its four architectures, and their post-processing with `REFERENCE_MANIFEST`. It describes that
release, so it is never regenerated.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import numpy as np
import torch

from vpp.inference import verification
from vpp.inference.ensembling import MemberGroup
from vpp.inference.exhale import ExhaleCurve
from vpp.inference.manifest import Manifest
from vpp.inference.member import Member
from vpp.inference.probe import Probe, compute_columns
from vpp.models.model import PressureModel
from vpp.recipes import Network
from vpp.serialization import IncompatibleModelError, reject_on_error

ARCHITECTURES = ("lstm", "conv_transformer", "autoencoder", "gru")
REFERENCE_SETTINGS = {"width": 8, "layers": 2, "heads": 2, "fill_gaps": True}
REFERENCE_WINDOW = 32
REFERENCE_MANIFEST = {
    "groups": [MemberGroup(network=None, weight=1, member_weights=[1, 2, 3, 2])],
    "exhale": ExhaleCurve(floor=6, delay=0.03, decay=0.08),
}


@cache
def load_release_probe() -> Probe:
    return Probe.load(Path(__file__).with_name("version_1_probe.safetensors"))


def add_column_names(member: Member) -> Member:
    """Return `member` with the names of the columns that it was trained on."""
    probe, features = load_release_probe(), member.trial.feature_set.key
    names = tuple(probe.features.get(features, ()))
    if len(names) != member.model.column_count:
        # Its user extended the release's feature sets. Only the column count can confirm the names.
        with reject_on_error(f"computing feature set {features!r}"):
            names = tuple(compute_columns(probe.breaths, member.trial.feature_set, member.window))
    if len(names) != member.model.column_count:
        raise IncompatibleModelError(
            f"network {member.trial.network.name!r} was trained on {member.model.column_count} "
            f"columns of feature set {features!r}, which now has {len(names)}"
        )
    return replace(member, column_names=names)


def verify_against_release(manifest: Manifest, members: Sequence[Member]) -> None:
    """Check that the code that `members` use computes what it computed in release 0.1.0."""
    probe = load_release_probe()
    verification.check_features(probe, members)
    by_architecture = {
        member.trial.network.architecture: member
        for member in members
        if member.trial.feature_set.key in probe.features
        and set(probe.features["raw"]) <= set(member.column_names)
    }
    references = {
        index: build_reference_member(by_architecture[architecture])
        for index, architecture in enumerate(ARCHITECTURES)
        if architecture in by_architecture
    }
    verification.check_networks(probe, references)
    # The release probe has every stage. Compare those that this model's post-processing reaches.
    stage_count = 1 + manifest.snap + manifest.match
    probe = replace(probe, stages=dict(list(probe.stages.items())[:stage_count]))
    verification.check_postprocessing(probe, manifest.model_copy(update=REFERENCE_MANIFEST))
    if manifest.match:
        verification.check_matcher(probe)


def build_reference_member(member: Member) -> Member:
    """Return a small network with the architecture of `member` and fixed pseudo-random weights."""
    network = member.trial.network
    settings = network.model_dump(include={"name", "architecture", "features"}) | REFERENCE_SETTINGS
    # Every released feature set includes the raw columns, so one stored output serves them all.
    column_names = tuple(load_release_probe().features["raw"])
    trial = member.trial.model_copy(update={"network": Network.model_validate(settings)})
    with reject_on_error(f"building {network.architecture!r}"), torch.random.fork_rng(devices=[]):
        model = PressureModel(trial.network, len(column_names)).eval()
    for name, tensor in model.state_dict().items():
        # RandomState, unlike Generator, gives the same stream in every NumPy version.
        values = np.random.RandomState(crc32(name.encode())).uniform(-0.6, 0.6, tensor.shape)
        tensor.copy_(torch.from_numpy(values + 10 * ("_scaler." in name)))
    return replace(
        member,
        trial=trial,
        model=model,
        column_names=column_names,
        window=REFERENCE_WINDOW,
        matches_agree=True,
    )


def split_by_network(group: MemberGroup, members: Sequence[Member]) -> list[MemberGroup]:
    """Split a version 1 model's single group into one for each network of each blended run.

    Version 1 doesn't record which run a member came from. But a network's members are stored in
    order of fold and then seed, with the final fit last, so the next one starts where that resets.
    """
    trials = [member.trial for member in members]
    order = [(trial.folds if trial.fold is None else trial.fold, trial.seed) for trial in trials]
    starts = [i for i in range(len(order)) if i == 0 or order[i] <= order[i - 1]]
    return [
        MemberGroup(
            network=trials[start].network.name,
            weight=sum(group.member_weights[start:stop]),
            member_weights=[1] * (stop - start),
        )
        for start, stop in pairwise([*starts, len(members)])
    ]
