"""A validation error names the file, the column, the first invalid row and the requirement."""

import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pytest

from vpp.errors import InputError
from vpp.simulator import simulate
from vpp.tables import (
    get_breath_columns,
    limits,
    parse_frame,
    read_breaths,
    to_table,
)


@pytest.fixture
def get_error(tmp_path):
    """Return a function that saves `content` and returns the message of its InputError."""

    def read_invalid_table(content, **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False).encode()
        (tmp_path / "saved").write_bytes(content)
        with pytest.raises(InputError) as error:
            read_breaths(tmp_path / "saved", name="input.csv", **options)
        assert str(error.value).startswith("input.csv")
        return str(error.value)

    return read_invalid_table


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("u_in", "", "expected a number from 0 to 100, found an empty cell"),
        ("u_in", "#DIV/0!", "found '#DIV/0!'"),
        ("u_in", "nan", "found 'nan'"),
        ("u_in", 100.5, "from 0 to 100"),
        ("u_out", 0.5, "expected 0 or 1"),
        ("time_step", "inf", "expected seconds"),
        ("time_step", 0.001, "expected time to increase in breath 2"),
        ("pressure", "", "found an empty cell"),
        ("id", 7, "found 7 repeated from row 7"),
        ("id", 7.5, "expected an integer"),
        ("id", "1e30", "expected an integer"),
        ("breath_id", "", "expected an integer"),
        ("R", 7, "expected one value throughout breath 2"),
        ("C", 0, "expected a compliance"),
    ],
)
def test_invalid_cell_error_names_column_and_row(column, value, message, frame, get_error):
    frame = frame.astype(object)
    frame.loc[[99, 200], column] = value
    error_message = get_error(frame)
    assert f"column {column}, row 100 (line 101): expected" in error_message
    assert message in error_message


def test_line_numbers_include_titles_and_blank_lines(frame, get_error):
    frame.loc[9, "u_in"] = -1
    header, *rows = frame.to_csv(index=False).splitlines()
    lines = ["Title", "", header, *rows[:3], " ", "", " ", *rows[3:]]
    assert f"(line {lines.index(rows[9]) + 1})" in get_error("\n".join(lines).encode())


def test_invalid_workbook_cell_error_names_column_and_row(frame, tmp_path):
    frame = frame.astype(object)
    frame.loc[4, "u_in"] = "closed"
    frame.to_excel(tmp_path / "table.xlsx", startrow=2)
    with pytest.raises(InputError, match=r"column u_in, row 5 \(line 8\).*'closed'"):
        read_breaths(tmp_path / "table.xlsx")


def test_workbook_with_two_tables_is_rejected(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        frame.to_excel(book, sheet_name="train")
        frame.to_excel(book, sheet_name="test")
    with pytest.raises(InputError, match="sheets train, test"):
        read_breaths(tmp_path / "table.xlsx")


def test_non_increasing_time_is_rejected(frame, get_error):
    swapped = frame.copy()
    swapped.loc[[10, 11], "time_step"] = frame.time_step[[11, 10]].to_numpy()
    assert "time_step, row 12 " in get_error(swapped)
    assert "time_step, row 12 " in get_error(swapped.drop(columns="id"))
    assert "time to increase" in get_error(swapped.sample(frac=1, random_state=0))
    assert "time to increase" in get_error(frame.assign(time_step=frame.time_step[::-1].to_numpy()))
    assert "a new time" in get_error(pd.concat([frame[:9], frame[8:]]).drop(columns="id"))


def test_scaled_inputs_are_rejected(get_error):
    breaths = simulate(30)
    frame = to_table(breaths, get_breath_columns(breaths)).to_pandas()
    inputs = frame[["R", "C", "u_in", "u_out"]]
    error_message = get_error(frame.assign(**(inputs - inputs.mean()) / inputs.std()))
    assert all(f"column {column}," in error_message for column in inputs)
    assert "nothing above 1" in get_error(frame.assign(u_in=frame.u_in / 100))
    assert "expected seconds" in get_error(frame.assign(time_step=frame.time_step * 1000))


def test_missing_and_duplicate_columns_are_rejected(frame, get_error):
    assert "lacks the columns R, u_in" in get_error(frame.drop(columns=["R", "u_in"]))
    assert "lacks the column pressure" in get_error(
        frame.drop(columns="pressure"), need_pressure=True
    )
    assert "column pressure, row 1 " in get_error(frame.assign(pressure=""), need_pressure=True)
    assert "2 columns named u_in" in get_error(frame.assign(U_IN=0))
    assert "Expected a header" in get_error(frame.to_csv(header=False).encode())


def test_line_with_extra_cell_is_rejected(frame, get_error):
    lines = frame.to_csv(index=False).splitlines()
    lines[50] = ",".join(lines[50].rsplit(".", 1))
    assert "(line 51): expected 8 cells" in get_error("\n".join(lines).encode())


def test_unclosed_quote_is_rejected(frame, get_error):
    lines = frame.assign(note="-").to_csv(index=False).splitlines()
    lines[80] = lines[80].replace(",-", ',"to do')
    assert "(line 81): a quote is never closed" in get_error("\n".join(lines).encode())


def test_empty_and_corrupt_files_are_rejected(frame, get_error):
    assert "is empty" in get_error(b"")
    assert "is empty" in get_error(b"\xef\xbb\xbf\r\n")
    assert "no rows" in get_error(frame[:0])
    assert "no rows" in get_error(frame[:0].to_csv(index=False).strip().encode())
    assert "no rows" in get_error(frame[:0].to_parquet())
    assert "can't be read" in get_error(gzip.compress(frame.to_csv().encode())[:-200])
    assert "can't be read" in get_error(frame.to_parquet()[:-200])
    assert "can't be read" in get_error(b"PK\x03\x04 truncated")


def test_messages_contain_no_binary_bytes(frame, get_error):
    assert "binary data" in get_error(np.random.default_rng(0).bytes(5000))
    assert "binary data" in get_error(pickle.dumps(frame))
    assert "binary data" in get_error(gzip.compress(frame.to_parquet()))
    text = frame.to_csv(index=False).encode()
    for suffix in (b"\0\xff\x1b[2J", b",\0\xff\x1b[2J"):
        message = get_error(text.rstrip() + suffix)
        assert message.isascii()
        assert message.isprintable()
        assert "\\x" not in message


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_list_columns_are_rejected(method, frame, get_error):
    one_row_per_breath = frame.groupby("breath_id").agg(list).reset_index()
    buffer = io.BytesIO()
    getattr(one_row_per_breath, method)(buffer)
    assert "expected one number in each row" in get_error(buffer.getvalue())
    with pytest.raises(InputError, match="explode"):
        parse_frame(one_row_per_breath)


@pytest.mark.parametrize("value", ["test.csv", None, np.zeros((80, 8)), {"R": [5]}])
def test_non_dataframe_is_rejected(value):
    with pytest.raises(InputError, match=rf"DataFrame; got {type(value).__name__}.*vpp\.read"):
        parse_frame(value)


def test_byte_step_and_row_limits_are_enforced(frame, get_error, tmp_path, monkeypatch):
    with (tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 8 GB"):
        read_breaths(tmp_path / "sparse.csv")

    steps = np.arange(limits.MAX_STEPS + 1)
    long_breath = pd.DataFrame(
        {"breath_id": 1, "R": 5, "C": 10, "time_step": steps / 30, "u_in": 5, "u_out": 0}
    )
    assert "limit of 10,000 steps" in get_error(long_breath)
    assert list(parse_frame(long_breath[:-1]).length) == [limits.MAX_STEPS]

    monkeypatch.setattr(limits, "MAX_ROWS", 300)
    assert "limit of 300 rows" in get_error(frame)
