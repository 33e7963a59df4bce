"""Conversion of breaths to the fixed-size feature arrays that networks take as input."""

from vpp.features.examples import MAX_WINDOW, Examples, build_examples, choose_window
from vpp.features.sets import FEATURE_SETS, FeatureSet

__all__ = [
    "FEATURE_SETS",
    "MAX_WINDOW",
    "Examples",
    "FeatureSet",
    "build_examples",
    "choose_window",
]
