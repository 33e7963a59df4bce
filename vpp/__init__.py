"""Predict a ventilator's airway pressure from its valve inputs."""

from typing import TYPE_CHECKING

from vpp.lazy_exports import create_lazy_getattr

if TYPE_CHECKING:
    from vpp.api import load, match, predict, read, score, simulate
    from vpp.train_api import train

__version__ = "0.1.0"
__all__ = ["load", "match", "predict", "read", "score", "simulate", "train"]


# `import vpp` and `vpp --help` must load no numeric library.
__getattr__ = create_lazy_getattr(__name__, {"train_api": ["train"], "api": __all__})


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
