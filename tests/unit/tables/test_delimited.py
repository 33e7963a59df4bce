"""Parsing numbers directly, on threads, gives the same breaths and errors as parsing text."""

import pytest

from vpp.errors import InputError
from vpp.tables import delimited, limits, read_breaths

UNUSUAL_CELLS = ["", " 7 ", "+7", "7.0", "7e0", "0x7", "-101.50", "nan", "NAN", "inf", "NA", "TRUE"]
UNUSUAL_LINES = ["", " ", ",,,,,,,", "nan," * 7 + "nan", "1,2" + ",NAN" * 6, "# footer", "1,2"]


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)


@pytest.fixture
def lines(frame):
    return frame[:100].to_csv(index=False).splitlines()


@pytest.fixture
def assert_parsers_agree(tmp_path, monkeypatch):
    def read_outcome(path):
        try:
            return {key: array.tobytes() for key, array in read_breaths(path).get_arrays().items()}
        except InputError as error:
            return str(error)

    def assert_agree(lines):
        (path := tmp_path / "table.csv").write_text("\n".join(lines))
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_parse_numbers", lambda *_, **__: None)
            expected = read_outcome(path)
        assert read_outcome(path) == expected

    return assert_agree


def test_plain_numbers_are_not_parsed_as_text(
    frame, valid_breaths, tmp_path, assert_breaths_equal, monkeypatch
):
    monkeypatch.setattr(delimited, "_parse_text", lambda *_: pytest.fail("parsed as text"))
    frame.assign(note="none").to_csv(tmp_path / "table.csv")
    assert_breaths_equal(read_breaths(tmp_path / "table.csv"), valid_breaths)


@pytest.mark.parametrize("column_index", [0, 7], ids=["id", "pressure"])
def test_parsers_agree_on_unusual_cells(column_index, lines, assert_parsers_agree):
    cells = lines[70].split(",")
    for cell in UNUSUAL_CELLS:
        cells[column_index] = cell
        assert_parsers_agree([*lines[:69], "", lines[69], ",".join(cells), *lines[71:]])


def test_parsers_agree_on_unusual_lines(lines, assert_parsers_agree):
    invalid_line = lines[-1].rpartition(",")[0] + ",-101.50"
    for line in UNUSUAL_LINES:
        assert_parsers_agree([*lines[:20], *[line] * 3, *lines[20:], line, line])
    # Blank lines fill whole blocks, and the error's line number counts each of them.
    assert_parsers_agree([*lines[:20], *[""] * 5000, *lines[20:-1], invalid_line])


def test_invalid_cell_is_reported_before_later_overlong_line(lines, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 500)
    lines[2] = lines[2].rpartition(",")[0] + ",-101.50"
    (tmp_path / "table.csv").write_text("\n".join([*lines, "7" * 5000]))
    with pytest.raises(InputError, match=r"row 2 \(line 3\): .* found '-101\.50'"):
        read_breaths(tmp_path / "table.csv")
