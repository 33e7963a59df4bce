"""Writing of per-step results in the input's row order."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from vpp.data.breaths import Breaths
from vpp.errors import InputError

OUTPUT_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", ".feather")

Columns = Mapping[str, np.ndarray | pa.Array]


def write_table(path: Path | str, breaths: Breaths, columns: Columns) -> None:
    """Write the ids of `breaths` and `columns` in the format of `path`'s suffix; NaN is null."""
    with open_table_writer(path) as write:
        write(breaths, columns)


def write_breaths(path: Path | str, breaths: Breaths) -> None:
    """Write `breaths` to `path` with the competition's columns."""
    write_table(path, breaths, get_breath_columns(breaths))


def get_breath_columns(breaths: Breaths) -> Columns:
    """Return the competition's columns of `breaths` but `id`, and any extra ones, each (rows,)."""
    columns = {
        "breath_id": breaths.repeat_per_step(breaths.breath_id),
        "R": breaths.repeat_per_step(breaths.resistance),
        "C": breaths.repeat_per_step(breaths.compliance),
        "time_step": breaths.time_step,
        "u_in": breaths.u_in,
        "u_out": breaths.u_out.astype(np.int8),
    }
    if breaths.pressure is not None:
        columns["pressure"] = breaths.pressure
    return columns | dict(breaths.extra)


def to_table(breaths: Breaths, columns: Columns) -> pa.Table:
    """Return the ids of `breaths` and `columns` in the input's row order, with NaN as null."""
    arrays = {"id": breaths.id, **columns}
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in arrays.items()})
    is_sorted = (breaths.row[1:] > breaths.row[:-1]).all()
    return table if is_sorted else table.take(np.argsort(breaths.row))


@contextmanager
def open_table_writer(path: Path | str) -> Iterator[Callable[[Breaths, Columns], None]]:
    """Yield a function that appends a shard's breaths and columns to the table at `path`."""
    check_table_name(path)
    with ExitStack() as stack:
        writer = None

        def write_shard(breaths: Breaths, columns: Columns) -> None:
            nonlocal writer
            table = to_table(breaths, columns)
            writer = writer or stack.enter_context(_open_format_writer(Path(path), table.schema))
            writer.write_table(table)

        yield write_shard


def check_table_name(path: Path | str) -> None:
    """Raise InputError if the suffixes of `path` name a format that vpp doesn't write."""
    name = PurePath(path).name
    if PurePath(name).suffix and not name.lower().endswith(OUTPUT_SUFFIXES):
        raise InputError(
            f"Cannot write {name}: end its name with one of {', '.join(OUTPUT_SUFFIXES)}."
        )


@contextmanager
def _open_format_writer(
    path: Path, schema: pa.Schema
) -> Iterator[pa.RecordBatchFileWriter | pq.ParquetWriter]:
    suffix = path.suffix.lower()
    with pa.output_stream(path, compression="gzip" if suffix == ".gz" else None) as file:
        if suffix == ".parquet":
            writer = pq.ParquetWriter(file, schema)
        elif suffix == ".feather":
            writer = pa.ipc.new_file(file, schema)
        else:
            separator = "\t" if path.name.lower().endswith((".tsv", ".tsv.gz")) else ","
            file.write(f"{separator.join(schema.names)}\n".encode())  # Arrow would quote them
            options = arrow_csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style="none"
            )
            writer = arrow_csv.CSVWriter(file, schema, write_options=options)
        with writer:
            yield writer
