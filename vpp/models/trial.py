"""A trial's config and metrics, which training and inference share. Does not import torch."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from vpp.features import FeatureSet
from vpp.recipes import Network


class Trial(BaseModel):
    """The config of one network, fold and seed: every input to training except the examples."""

    model_config = ConfigDict(frozen=True)

    network: Network
    fold: int | None  # the held-out fold; None for pre-training, and for the final fit
    folds: int  # the number of cross-validation folds
    seed: int
    epochs: int
    batch_size: int
    is_pretraining: bool = False  # if true, the labels are the matches and no pressure is read
    extra_columns: tuple[str, ...] = ()  # of the recipe

    @property
    def feature_set(self) -> FeatureSet:
        return self.network.get_feature_set(self.extra_columns)

    @property
    def name(self) -> str:
        fold = "all" if self.fold is None else f"fold{self.fold}"
        fold = "pretrain" if self.is_pretraining else fold
        return f"{self.network.name}-{fold}-seed{self.seed}"

    @property
    def uses_test(self) -> bool:
        """Whether the matches of test breaths are used as pseudo-labels."""
        return self.network.test_labels and self.pretraining is None

    @property
    def pretraining(self) -> "Trial | None":
        """The trial whose weights this one starts from, if any. All folds have the same one."""
        if self.is_pretraining or not self.network.pretrain_ratio:
            return None
        epochs = max(1, round(self.network.pretrain_ratio * self.epochs))
        changes = {"is_pretraining": True, "fold": None, "folds": 0, "epochs": epochs}
        return self.model_copy(update=changes)


class EpochMetrics(NamedTuple):
    """The results of one epoch. The field names are the metric names in MLflow."""

    epoch: int  # starts at 1
    train_loss: float  # the optimized loss, with masked matches and auxiliary terms
    train_mae: float  # on a sample of the training breaths, in evaluation mode
    validation_mae: float  # on the held-out scored steps; NaN for a final fit
    rebuild_mae: float  # reconstruction MAE of the scaled features; 0 except for an autoencoder
    learning_rate: float
