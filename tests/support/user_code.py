"""A user's project: a recipe, a network with a sibling module, and a feature function."""

from pathlib import Path
from textwrap import dedent

from vpp.features import build_examples
from vpp.predictor import Predictor
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer

PROJECT_FILES = {
    "recipe.yaml": """
        folds: 2
        match: false
        networks:
          - architecture: my_models.py:Mlp
            features: [raw, my_features.py:compute_effort]
            options: {gain: 2, power: 0.5}
            width: 8
            epochs: 1
            mixed_precision: false
        """,
    "my_models.py": """
        from torch import nn

        from vpp.models.parts import Encoded


        class Mlp(nn.Module):
            def __init__(self, input_size, settings):
                super().__init__()
                self.outputs = settings.width
                self.gain = settings.options.pop("gain")
                self.linear = nn.Linear(input_size, settings.width)

            def forward(self, features):
                from my_layers import activate

                return Encoded(self.gain * activate(self.linear(features)))
        """,
    "my_layers.py": """
        def activate(values):
            return values.tanh()
        """,
    "my_features.py": """
        def compute_effort(block, power=1):
            return {"effort": block.u_in.cumsum(axis=1) ** power}
        """,
}


def write_files(directory, files):
    for name, text in files.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(dedent(text).lstrip())


def write_project(directory, replacements=None):
    """Write the project with each key of `replacements` replaced, and return its recipe's path."""
    files = PROJECT_FILES
    for old, new in (replacements or {}).items():
        assert any(old in text for text in files.values())
        files = {name: text.replace(old, new) for name, text in files.items()}
    write_files(directory, files)
    return Path(directory, "recipe.yaml")


def train_recipe(recipe, breaths):
    members = []
    for trial in plan_trials(recipe, len(breaths)):
        trainer = Trainer(trial, build_examples(breaths, None, trial.feature_set, recipe.window))
        list(trainer.train_epochs())
        members.append(trainer.export_member())
    return Predictor.assemble(recipe, members, breaths)
