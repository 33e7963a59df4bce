"""The conditions under which a command's output replaces an existing file."""

import os
from pathlib import Path
from stat import S_IMODE

import pytest

from tasks.storage.user_files import PREDICTIONS, TUNED_RECIPE, check_output, open_input_file
from tests.support.commands import invoke_vpp
from vpp.errors import InputError
from vpp.recipes import dump_recipe, load_recipe

TUNED_RECIPE_TEXT = dump_recipe(load_recipe("quick", {"name": "quick-tuned"}))
BREATHS_TEXT = "id,breath_id,R,C,time_step,u_in,u_out,pressure\n1,1,5,10,0,0,0,6\n"


def get_mode(path):
    return S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke_vpp("simulate", "--out", "data", "--breaths", 3)
    return Path("data")


@pytest.mark.parametrize(
    ("kind", "same_kind_text", "other_kind_text"),
    [
        (PREDICTIONS, "id,pressure\n1,6\n", BREATHS_TEXT),
        (TUNED_RECIPE, TUNED_RECIPE_TEXT, dump_recipe(load_recipe("quick"))),
    ],
    ids=["predictions", "recipe"],
)
def test_check_output_requires_force_unless_empty_or_same_kind(
    store, kind, same_kind_text, other_kind_text
):
    file = store / "output.txt"
    for text in (same_kind_text, ""):
        file.write_text(text)
        assert check_output(str(file), kind=kind) == file
    file.write_text(other_kind_text)
    with pytest.raises(InputError, match="--force"):
        check_output(str(file), kind=kind)
    assert check_output(str(file), kind=kind, force=True) == file


def test_check_output_rejects_input_even_with_force(store):
    file = store / "data/train.csv"
    file.write_text(BREATHS_TEXT)
    for source in (file, store / "data"):
        with pytest.raises(InputError, match="also an input"):
            check_output(str(file), [str(source)], kind=TUNED_RECIPE, force=True)
    (store / "data/tuned.yaml").write_text(TUNED_RECIPE_TEXT)
    assert check_output(f"{store}/data/tuned.yaml", [f"{store}/data"], kind=TUNED_RECIPE)
    with pytest.raises(InputError, match="no such file"), open_input_file(f"{store}/other.csv"):
        pass


def test_check_output_rejects_symlink_target_of_input_directory(data_directory):
    (data_directory / "train.csv").rename("original.csv")
    (data_directory / "train.csv").symlink_to("../original.csv")
    with pytest.raises(InputError, match="also an input"):
        check_output("data/train.csv", ["data"], kind=TUNED_RECIPE, force=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("match data/test.csv", "--force"),
        ("predict data/test.csv", "--force"),
        ("tune --search width=8,16 --train data/test_truth.csv", "--force"),
        ("tune --search width=8,16 --data data", "also an input"),
        ("tune --search width=8,16 --data data --force", "also an input"),
    ],
)
def test_command_rejects_breaths_as_output(data_directory, command, message):
    original_content = (data_directory / "train.csv").read_bytes()
    assert message in invoke_vpp(*command.split(), "--out", "data/train.csv", exit_code=2).stderr
    assert (data_directory / "train.csv").read_bytes() == original_content


@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet"])
def test_match_replaces_own_output_unless_read_only_and_keeps_mode(data_directory, name):
    command = ["match", "data/test.csv", "--out", name]
    invoke_vpp(*command)
    Path(name).chmod(0o600)
    invoke_vpp(*command)
    assert get_mode(name) == 0o600
    Path(name).chmod(0o444)
    assert "read-only" in invoke_vpp(*command, exit_code=2).stderr
    invoke_vpp(*command, "--force")
    assert get_mode(name) == 0o444


def test_new_output_follows_umask(data_directory):
    previous_umask = os.umask(0o027)
    try:
        invoke_vpp("simulate", "--out", "new", "--breaths", 1)
    finally:
        os.umask(previous_umask)
    assert (get_mode("new"), get_mode("new/train.csv")) == (0o750, 0o640)
