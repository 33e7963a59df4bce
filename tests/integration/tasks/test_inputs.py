import os
import shutil

import numpy as np
import pandas as pd
import pytest

from tasks.runs.inputs import InputSources, read_inputs, read_recipe
from tasks.storage import resolve_storage_path
from vpp.data.profile import InputProfile
from vpp.errors import InputError
from vpp.features import choose_window
from vpp.tables import read_breaths

QUICK_RECIPE = read_recipe("quick")


@pytest.fixture
def read_sources(tmp_path):
    def read_into_store(**sources):
        paths = {key: str(value) for key, value in sources.items()}
        return read_inputs(
            resolve_storage_path(tmp_path / "store"), InputSources(**paths), QUICK_RECIPE
        )

    return read_into_store


def test_shards_equal_source_file(read_sources, small_data):
    inputs = read_sources(data=small_data)
    stored, direct = inputs.train.shards.load_all(), read_breaths(small_data / "train.csv")
    assert inputs.train.shards.count == 2
    for column in ("id", "row", "breath_id", "u_in", "pressure"):
        np.testing.assert_array_equal(getattr(stored, column), getattr(direct, column))


def test_digest_is_independent_of_format_and_row_order(read_sources, small_data, tmp_path):
    frame = pd.read_csv(small_data / "train.csv", engine="pyarrow")
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
    archive = shutil.make_archive(tmp_path / "all", "zip", small_data)
    sources = [{"data": small_data}, {"data": archive}, {"train": tmp_path / "shuffled.parquet"}]
    assert len({read_sources(**source).train.digest for source in sources}) == 1


def test_digest_changes_after_edit_with_same_size_and_mtime(read_sources, small_data, tmp_path):
    file = shutil.copy(small_data / "train.csv", tmp_path / "train.csv")
    original_digest, stat = read_sources(train=file).train.digest, file.stat()
    text = file.read_text()
    file.write_text(text[:-5] + ("1" if text[-5] != "1" else "2") + text[-4:])
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read_sources(train=file).train.digest != original_digest


def test_read_inputs_drops_test_pressures(read_sources, small_data):
    inputs = read_sources(train=small_data / "train.csv", test=small_data / "train.csv")
    assert inputs.test.shards.load_all().pressure is None


def test_explicit_files_take_precedence_over_data_directory(read_sources, small_data):
    assert read_sources(data="/nowhere", train=small_data / "train.csv").test is None
    assert read_sources(data=small_data, test=small_data / "train.csv").test.breath_count == 160


def test_read_inputs_accepts_s3_directory(read_sources, small_data, bucket):
    resolve_storage_path(small_data).copy_directory_to(resolve_storage_path(f"{bucket}/kaggle"))
    assert (
        read_sources(data=f"{bucket}/kaggle/").test.digest
        == read_sources(data=small_data).test.digest
    )
    with pytest.raises(InputError, match="holds no train"):
        read_sources(data=f"{bucket}/elsewhere")


def test_read_inputs_rejects_empty_sources(read_sources):
    with pytest.raises(InputError, match="No data was named"):
        read_sources()


def test_read_inputs_rejects_test_file_unlike_training_file(read_sources, small_data, tmp_path):
    frame = pd.read_csv(small_data / "test.csv")
    frame.iloc[::2].to_csv(tmp_path / "halved.csv", index=False)
    with pytest.raises(InputError, match=r"halved.csv: column time_step advances by 0.06"):
        read_sources(data=small_data, test=tmp_path / "halved.csv")


def test_read_inputs_requires_one_breath_with_inhale_per_fold(read_sources, small_data, tmp_path):
    frame, file = pd.read_csv(small_data / "train.csv"), tmp_path / "input.csv"
    for count in (0, 4):
        frame.assign(u_out=frame.u_out.where(frame.index < 80 * count, 1)).to_csv(file)
        with pytest.raises(InputError, match=rf"input.csv.*5 folds, found {count}"):
            read_sources(train=file)
    frame[: 80 * 5].to_csv(file)
    assert read_sources(train=file).train.breath_count == 5


@pytest.mark.parametrize("min_window", [8, 64])
def test_profile_in_metadata_equals_profile_of_shards(read_sources, small_data, min_window):
    train = read_sources(train=small_data / "train.csv").train
    breaths = train.shards.load_all()
    expected = InputProfile.fit(breaths, choose_window(breaths, min_window))
    assert train.read_profile(min_window) == expected
