"""Reading and validation of input tables, and writing of results in the input's row order."""

from vpp.tables.competition import extract_competition_files
from vpp.tables.formats import read_column_names
from vpp.tables.predictions import read_predictions
from vpp.tables.reading import parse_frame, read_breaths
from vpp.tables.streaming import consume_shards
from vpp.tables.writing import (
    check_table_name,
    get_breath_columns,
    open_table_writer,
    to_table,
    write_breaths,
    write_table,
)

__all__ = [
    "check_table_name",
    "consume_shards",
    "extract_competition_files",
    "get_breath_columns",
    "open_table_writer",
    "parse_frame",
    "read_breaths",
    "read_column_names",
    "read_predictions",
    "to_table",
    "write_breaths",
    "write_table",
]
