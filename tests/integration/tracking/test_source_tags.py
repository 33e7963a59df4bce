"""The git tags of a run, from real repositories."""

import subprocess

import pytest

from tasks.tracking.source_tags import read_source_tags
from tests.support.machine import require_tool

COMMIT_TAG = "mlflow.source.git.commit"


def run_git(directory, *arguments):
    options = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    require_tool("git")
    command = ["git", "-C", directory, *options, *arguments]
    return subprocess.check_output(command, text=True).strip()


def create_repository(directory):
    """Return the commit of a new repository in `directory` that holds recipe.yaml."""
    directory.mkdir()
    (directory / "recipe.yaml").write_text(f"name: {directory.name}")
    run_git(directory, "init", "--quiet")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "--no-gpg-sign", "--message", "Add a recipe")
    return run_git(directory, "rev-parse", "HEAD")


def test_commit_tag_prefers_recipe_repository_to_working_directory(tmp_path, monkeypatch):
    recipe_commit, working_commit = (create_repository(tmp_path / name) for name in "ab")
    recipe = tmp_path / "a/recipe.yaml"
    monkeypatch.chdir(tmp_path / "b")
    tags = read_source_tags("flow", "quick")
    assert (tags[COMMIT_TAG], tags["mlflow.source.git.dirty"]) == (working_commit, "false")
    recipe.write_text("name: edited")
    tags = read_source_tags("flow", str(recipe))
    assert (tags[COMMIT_TAG], tags["mlflow.source.git.dirty"]) == (recipe_commit, "true")

    monkeypatch.setenv("VPP_HOME", str(tmp_path / "b"))
    assert COMMIT_TAG not in read_source_tags("flow")
    monkeypatch.setenv("PATH", "")
    assert COMMIT_TAG not in read_source_tags("flow", str(recipe))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:se/cr@et@example.invalid/a.git", "https://example.invalid/a.git"),
        ("https://secret@example.invalid/a.git", "https://example.invalid/a.git"),
        ("https://example.invalid/a.git?token=secret", "https://example.invalid/a.git"),
        ("user:secret@example.invalid:a.git", "example.invalid:a.git"),
        ("git@example.invalid:a.git", "git@example.invalid:a.git"),
    ],
)
def test_remote_url_has_no_credentials(tmp_path, url, expected):
    create_repository(directory := tmp_path / "project")
    run_git(directory, "remote", "add", "origin", url)
    tags = read_source_tags("flow", str(directory / "recipe.yaml"))
    assert tags["mlflow.source.git.repoURL"] == expected
