"""Every supported file format and text layout yields bit-identical breaths."""

import csv
import gzip
import warnings
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vpp.errors import InputError
from vpp.tables import (
    extract_competition_files,
    parse_frame,
    read_breaths,
    read_column_names,
    write_breaths,
    write_table,
)


def write_arrow_stream(frame, path):
    table = pa.table(frame)
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=100)


def write_feather_v1(frame, path):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        frame.to_feather(path, version=1)


def write_like_r(frame, path, separator):
    """R's write.table quotes the row names and gives them no header cell."""
    frame = frame.assign(note="two words").set_axis([f"row {index}" for index in frame.index])
    frame.to_csv(path, sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


WRITERS = {
    "r_write_table.txt": lambda frame, path: write_like_r(frame, path, " "),
    "r_write_table.tsv": lambda frame, path: write_like_r(frame, path, "\t"),
    "aligned.txt": lambda frame, path: frame.to_string(path, index=False, float_format=str),
    "aligned_with_index.txt": lambda frame, path: frame.to_string(path, float_format=str),
    "aligned_tabs.txt": lambda frame, path: path.write_text(
        frame.to_csv(sep="\t").replace("0\t", "0\t\t")
    ),
    "spaces_with_empty_cells.txt": lambda frame, path: frame.assign(a="", b=1).to_csv(
        path, sep=" "
    ),
    "savetxt.txt": lambda frame, path: np.savetxt(path, frame, header=" ".join(frame)),
    "savetxt.csv": lambda frame, path: np.savetxt(
        path, frame, header=",".join(frame), delimiter=","
    ),
    "separator_after_rows.csv": lambda frame, path: path.write_text(
        frame.to_csv(index=False, lineterminator=",\n").replace(",\n", "\n", 1)
    ),
    "similar_name.csv": lambda frame, path: frame.assign(u_in_=0).iloc[:, ::-1].to_csv(path),
    "similar_name.parquet": lambda frame, path: frame.assign(u_in_=0).to_parquet(path),
    "delta_text.parquet": lambda frame, path: frame.astype(str).to_parquet(
        path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "unused_list_column.parquet": lambda frame, path: frame.assign(
        lags=[[1, 2]] * len(frame)
    ).to_parquet(path),
    "categories.feather": lambda frame, path: frame.astype(str).astype("category").to_feather(path),
    "version_1.feather": write_feather_v1,
    "stream.arrow": write_arrow_stream,
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "index.csv": lambda frame, path: frame.to_csv(path),
    "compressed.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "compressed.csv.bz2": lambda frame, path: frame.to_csv(path, index=False),
    "compressed.csv.xz": lambda frame, path: frame.to_csv(path, index=False),
    "compressed.zip": lambda frame, path: frame.to_csv(path, index=False),
    "gzip_misnamed.csv": lambda frame, path: frame.to_csv(path, index=False, compression="gzip"),
    "plain_misnamed.gz": lambda frame, path: frame.to_csv(path, index=False, compression=None),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "range_index.parquet": lambda frame, path: (
        frame.drop(columns="id")
        .set_axis(pd.RangeIndex(1, len(frame) + 1, name="id"))
        .to_parquet(path)
    ),
    "types.parquet": lambda frame, path: frame.astype({"R": "category", "u_out": bool}).to_parquet(
        path
    ),
    "text.parquet": lambda frame, path: frame.astype(str).to_parquet(path),
    "table.feather": lambda frame, path: frame.to_feather(path),
    "decimal_comma.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "quoted_commas.csv": lambda frame, path: frame.to_csv(path, index=False, decimal=","),
    "tabs.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "spaces.txt": lambda frame, path: frame.to_csv(path, index=False, sep=" "),
    "pipes.txt": lambda frame, path: frame.to_csv(path, index=False, sep="|"),
    "bom.csv": lambda frame, path: frame.to_csv(
        path, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "bom_quoted.csv": lambda frame, path: frame.to_csv(
        path, index=False, encoding="utf-8-sig", quoting=1
    ),
    "unicode.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "latin.csv": lambda frame, path: frame.assign(Gerät="µ €").to_csv(
        path, index=False, encoding="cp1252"
    ),
    "notes.csv": lambda frame, path: frame.assign(note='a, "b";\nc').to_csv(path, index=False),
    "header.csv": lambda frame, path: frame.rename(columns=lambda c: f" {c.upper()} ").to_csv(
        path, index=False
    ),
    "spaces_in_names.csv": lambda frame, path: frame.rename(
        columns=lambda c: c.replace("_", " ")
    ).to_csv(path),
    "reversed.csv": lambda frame, path: frame.iloc[:, ::-1].to_csv(path, index=False),
    "float_ids.csv": lambda frame, path: frame.astype(float).to_csv(path, index=False),
    "exponents.csv": lambda frame, path: frame.astype(float).to_csv(
        path, index=False, float_format="%.17e"
    ),
    "booleans.csv": lambda frame, path: frame.astype({"u_out": bool}).to_csv(path, index=False),
    "no_id.csv": lambda frame, path: frame.drop(columns="id").to_csv(path),
    "it's [1] *?; R=5.csv": lambda frame, path: frame.to_csv(path, index=False),
}

TEXT_EDITS = {
    "title": lambda lines: ["Lab 2, rig A; run 7", "", *lines],
    "long title": lambda lines: ["a,b,c,d,e,frame,g,h,i,j,k; 'l", *lines],
    "title with a quote": lambda lines: ['The 5" tube', *lines],
    "comments": lambda lines: ["# R and C are the lung's", "# pressure in cmH2O", *lines],
    "footer": lambda lines: [*lines, "# end of data"],
    "code fence": lambda lines: ["```csv", *lines, "```"],
    "blank rows": lambda lines: ["", *lines[:9], "", "  ", *lines[9:], ""],
    "bare separators": lambda lines: [*lines[:5], ",,,,,,,", *lines[5:], ",,"],
    "padding": lambda lines: [line.replace(",", ", ") for line in lines],
    "trailing separator": lambda lines: [f"{line}," for line in lines],
    "mixed line endings": lambda lines: [line + "\r" * (i % 2) for i, line in enumerate(lines)],
}


@pytest.mark.filterwarnings("ignore:Feather V1")
@pytest.mark.parametrize("name", WRITERS)
def test_read_supports_file_format(name, frame, valid_breaths, tmp_path, assert_breaths_equal):
    WRITERS[name](frame, tmp_path / name)
    assert_breaths_equal(read_breaths(tmp_path / name), valid_breaths)


@pytest.mark.parametrize("edit", TEXT_EDITS)
@pytest.mark.parametrize("dialect", [{}, {",": ";", ".": ","}, {",": "\t"}], ids=[",", ";", "tab"])
def test_read_supports_text_layout(
    edit, dialect, frame, valid_breaths, tmp_path, assert_breaths_equal
):
    text = "\n".join(TEXT_EDITS[edit](frame.to_csv(index=False).splitlines()))
    (tmp_path / "table.csv").write_bytes(text.translate(str.maketrans(dialect)).encode())
    assert_breaths_equal(read_breaths(tmp_path / "table.csv"), valid_breaths)


def test_workbook_preserves_sixteen_digits(frame, valid_breaths, tmp_path, assert_breaths_equal):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(workbook, sheet_name="About")
        frame.to_excel(workbook, sheet_name="Breaths", startrow=3, startcol=1)
        workbook.sheets["Breaths"].write(1, 0, "A title")
    actual = read_breaths(tmp_path / "table.xlsx")
    assert_breaths_equal(actual, valid_breaths, exclude=("time_step", "u_in", "pressure"))
    np.testing.assert_array_equal(
        actual.u_in, [float(f"{value:.16g}") for value in valid_breaths.u_in]
    )


@pytest.mark.parametrize("with_ids", [True, False])
def test_output_preserves_shuffled_row_order(
    with_ids, frame, valid_breaths, tmp_path, assert_breaths_equal
):
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled.drop(columns=[] if with_ids else "id").to_csv(tmp_path / "in.csv", index=False)
    breaths = read_breaths(tmp_path / "in.csv")
    assert_breaths_equal(breaths, valid_breaths, exclude=("row", "id"))

    write_table(tmp_path / "out.csv", breaths, {"pressure": breaths.pressure})
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written.id) == list(shuffled.id if with_ids else frame.id)
    np.testing.assert_allclose(written.pressure, shuffled.pressure, rtol=1e-12)


@pytest.mark.parametrize(
    "name", ["table.csv", "table.tsv", "table.csv.gz", "table.parquet", "table.feather"]
)
def test_written_table_round_trips(name, valid_breaths, tmp_path, assert_breaths_equal):
    write_breaths(tmp_path / name, valid_breaths)
    assert_breaths_equal(read_breaths(tmp_path / name), valid_breaths)


@pytest.mark.parametrize(
    "name", ["table.csv", "table.tsv", "table.csv.gz", "table.parquet", "table.feather"]
)
def test_read_column_names_returns_written_header(name, valid_breaths, tmp_path):
    write_table(tmp_path / name, valid_breaths, {"pressure": valid_breaths.pressure})
    assert read_column_names(tmp_path / name) == ["id", "pressure"]


@pytest.mark.parametrize("content", [b"", b"\0\1\n", b"\xff\n", b"PAR1", b"\x1f\x8b\n"])
def test_read_column_names_returns_none_for_other_files(content, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    assert read_column_names(tmp_path / "table.csv") is None


@pytest.mark.parametrize(
    "name", ["table.parquet.gz", "table.feather.gz", "table.xlsx.GZ", "table.gz", "table.csv.xz"]
)
def test_write_rejects_unsupported_suffixes(name, valid_breaths, tmp_path):
    with pytest.raises(InputError, match=f"{name}: end its name with"):
        write_breaths(tmp_path / name, valid_breaths)
    assert not (tmp_path / name).exists()


def test_csv_output_has_no_quotes_and_empty_nulls(valid_breaths, tmp_path):
    write_table(
        tmp_path / "table.csv.gz",
        valid_breaths,
        {"pressure": np.where(valid_breaths.id == 1, np.nan, 0.1)},
    )
    assert gzip.decompress((tmp_path / "table.csv.gz").read_bytes()).startswith(
        b"id,pressure\n1,\n2,0.1\n"
    )


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.floats(0, 100), min_size=1, max_size=9), min_size=1, max_size=6))
def test_floats_round_trip_for_any_breath_length(tmp_path_factory, u_in_by_breath):
    path = tmp_path_factory.mktemp("floats") / "table.csv"
    lines = [
        f"{breath},5,10,{step / 30},{u_in!r},0"
        for breath, steps in enumerate(u_in_by_breath)
        for step, u_in in enumerate(steps)
    ]
    path.write_text("\n".join(["breath_id,R,C,time_step,u_in,u_out", *lines]))
    breaths = read_breaths(path)
    assert [list(part) for part in np.split(breaths.u_in, breaths.bounds[1:-1])] == u_in_by_breath


def test_large_ids_are_read_exactly(frame, tmp_path):
    frame.assign(id=frame.id + 2**60).to_csv(tmp_path / "table.csv")
    assert list(read_breaths(tmp_path / "table.csv").id) == list(frame.id + 2**60)


@pytest.mark.parametrize("blank", ["", "NA"])
def test_empty_pressure_column_is_ignored(blank, frame, tmp_path):
    frame.assign(pressure=np.nan).to_csv(tmp_path / "table.csv", na_rep=blank)
    assert read_breaths(tmp_path / "table.csv").pressure is None


def test_parse_frame_supports_dtypes_and_index_levels(frame, valid_breaths, assert_breaths_equal):
    assert_breaths_equal(parse_frame(frame.set_index(["breath_id", "id"])), valid_breaths)
    assert_breaths_equal(parse_frame(frame.astype(object)), valid_breaths)
    assert_breaths_equal(parse_frame(frame.convert_dtypes()), valid_breaths)
    halves = [frame[:100].astype("str"), frame[100:].astype("str")]
    assert_breaths_equal(parse_frame(pd.concat(halves)), valid_breaths)


def test_competition_files_are_found_in_zip_and_directory(
    frame, valid_breaths, tmp_path, assert_breaths_equal
):
    with ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("d/train.csv", "d/test.csv", "d/sample_submission.csv", "__MACOSX/._test.csv"):
            archive.writestr(name, frame.to_csv())
    train, test = extract_competition_files(tmp_path / "data.zip", tmp_path / "scratch")
    assert_breaths_equal(read_breaths(train), valid_breaths)
    assert extract_competition_files(tmp_path / "scratch", tmp_path) == (train, test)
    with pytest.raises(InputError, match="holds 3 files"):
        read_breaths(tmp_path / "data.zip")

    test.unlink()
    assert extract_competition_files(tmp_path / "scratch", tmp_path) == (train, None)
    train.with_suffix(".parquet").touch()
    with pytest.raises(InputError, match=r"train.csv and train.parquet"):
        extract_competition_files(tmp_path / "scratch", tmp_path)


@pytest.mark.parametrize(
    ("name", "breath_count", "row_count"),
    [
        ("from_excel", 63, 4999),
        ("first_30_steps_from_r", 600, 18000),
        ("with_index_column", 2, 101),
    ],
)
def test_real_exported_files_are_read(name, breath_count, row_count, real_data):
    actual = read_breaths(real_data / "as-saved" / f"{name}.csv")
    assert (len(actual), len(actual.id)) == (breath_count, row_count)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("already_scaled", "(?s)column R.*column C.*column u_in.*column u_out"),
        ("no_time_column", "lacks the columns breath_id, time_step"),
    ],
)
def test_invalid_real_files_are_rejected(name, message, real_data):
    with pytest.raises(InputError, match=message):
        read_breaths(real_data / "as-saved" / f"{name}.csv")
