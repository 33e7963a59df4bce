"""Reading in shards gives the same breaths and errors as reading the whole file."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.tables import consume_shards, delimited, read_breaths, streaming


@pytest.fixture(autouse=True)
def use_small_shards(monkeypatch):
    monkeypatch.setattr(streaming, "SHARD_ROWS", 100)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)


ROW_ORDERS = {
    "sorted": (lambda frame: frame, 4),
    "no ids": (lambda frame: frame.drop(columns="id"), 4),
    "reversed": (lambda frame: frame[::-1], 4),
    "shuffled": (lambda frame: frame.sample(frac=1, random_state=0), 1),
    "first row last": (lambda frame: frame.iloc[np.r_[1 : len(frame), 0]], 1),
}


@pytest.mark.parametrize("row_order", ROW_ORDERS)
def test_concatenated_shards_equal_read_breaths(row_order, frame, tmp_path, assert_breaths_equal):
    reorder_rows, shard_count = ROW_ORDERS[row_order]
    reorder_rows(frame).to_csv(tmp_path / "table.csv")
    shards = consume_shards(tmp_path / "table.csv", list)
    assert len(shards) == shard_count
    concatenated = Breaths.concatenate(shards)
    assert_breaths_equal(
        concatenated.take(concatenated.breath_id.argsort()), read_breaths(tmp_path / "table.csv")
    )


@pytest.mark.parametrize(
    ("column", "value"), [("id", 3), ("u_in", -1), ("time_step", 0.001), ("C", 11)]
)
def test_error_in_later_shard_reports_same_row(column, value, frame, tmp_path):
    frame.loc[300, column] = value
    frame.to_csv(tmp_path / "table.csv")
    for read in (read_breaths, lambda path: consume_shards(path, list)):
        with pytest.raises(InputError, match=f"column {column}, row 301 "):
            read(tmp_path / "table.csv")


@pytest.mark.parametrize("note", ['a "b",\nc\n', 'the 5" tube'])
def test_quotes_in_cells_do_not_affect_block_boundaries(
    note, frame, valid_breaths, tmp_path, assert_breaths_equal
):
    text = frame.assign(note=note).to_csv()
    (tmp_path / "table.csv").write_text(text.replace('"the 5"" tube"', 'the 5" tube'))
    assert_breaths_equal(read_breaths(tmp_path / "table.csv"), valid_breaths)


def test_line_numbers_continue_across_blocks(frame, tmp_path):
    lines = frame.to_csv(lineterminator="\n \n").splitlines()
    lines[400] += ",1"
    (tmp_path / "table.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"\(line 401\): expected 9 cells"):
        read_breaths(tmp_path / "table.csv")


def test_partially_empty_pressure_column_is_rejected(frame, tmp_path):
    frame.loc[:199, "pressure"] = np.nan
    frame.to_csv(tmp_path / "table.csv")
    with pytest.raises(InputError, match=r"column pressure, row 1 .*empty cell"):
        consume_shards(tmp_path / "table.csv", list)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.integers(-20, 20), min_size=1), max_size=6))
def test_interval_set_matches_builtin_set(batches):
    intervals, reference = streaming._IntervalSet(), set()
    for batch in batches:
        expected = [value in reference or bool(reference.add(value)) for value in batch]
        assert list(intervals.add(np.array(batch))) == expected
