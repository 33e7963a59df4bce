"""The run and training data that produced a model. Does not import MLflow."""

from collections.abc import Mapping
from typing import NamedTuple, Self


class Provenance(NamedTuple):
    run: str | None = None
    train: str | None = None  # the training file, as the user named it
    simulated: bool = False

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Self:
        return cls(tags.get("run"), tags.get("train"), tags.get("simulated") == "True")

    def format(self) -> str:
        """Return the known fields as text to follow a model's URI."""
        run = f", from run {self.run}" if self.run else ""
        train = f", trained on {self.train}" if self.train else ""
        return run + train + (" (SIMULATED breaths)" if self.simulated else "")
