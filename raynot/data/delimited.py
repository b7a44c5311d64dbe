"""CSV files. DuckDB splits them into cells; which cells are numbers is decided here.

DuckDB can also guess headers, types, comments and rows to skip, but a wrong guess there drops a
row or a column in silence. Every rule below keeps the data or refuses it.
"""

import glob
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynot.data.table import Table, listing
from raynot.errors import InputError

NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
MISSING = r"(?i)^(|nan|na|n/a|#n/a|null|none|-|\?)$"
# Also what people mean as a number: 1,234.50, 12 %, $3, (4), 5 mg.
MEANT_AS_NUMBER = r"(?i)^[\s$€£(+−<>'-]*\.?\d[\d.,'’\s\pZ]*(e[+-]?\d+)?([%$€£)-]|\s\pL{1,3})?$"
# A comma that cannot be separating thousands.
DECIMAL_COMMA = r"(?i)^[+-]?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d,\d+e[+-]?\d+)$"
SUMMARY = r"(?i)^((grand )?totals?|sum|mean|average):?$"
TOP = 200
LAYOUT = "Separate cells by commas, semicolons or tabs, and give every row as many."
READ_CELLS = """
    FROM read_csv($1, delim = $2, columns = $3, quote = '"', escape = '"', header = false,
                  auto_detect = false, null_padding = true, parallel = false)
"""


def read_delimited(path: Path) -> Table:
    cells = without_margins(split(path))
    if not cells or len(cells[0]) == 0:
        raise InputError(f"{path} is empty.")
    trimmed = [pc.utf8_trim_whitespace(column) for column in cells]
    spelled = with_decimal_points(trimmed)
    start = int(has_header(spelled))
    names = [c[0].as_py() if start else str(i + 1) for i, c in enumerate(trimmed)]
    typed = pa.table([column[start:] for column in cells], names=names)
    if len(typed) == 0:
        raise InputError(f"{path} has a header and no rows.")
    if count(trimmed[0][-1:], SUMMARY):
        raise InputError(f"The last row of {path} is a {trimmed[0][-1].as_py()!r}. Remove it.")

    columns, faults = typed.columns, {}
    for index, name in enumerate(names):
        if is_meant_as_numbers(trimmed[index][start:]):
            columns[index], row = numbers(spelled[index][start:])
            if row >= 0:
                faults[name] = (
                    f"{path}, column {name}, row {row + 1}: {typed[index][row].as_py()!r} is not "
                    f"a plain number. Use one decimal mark, and no units or grouping. {LAYOUT}"
                )
    table = Table(str(path), pa.table(columns, names=names), typed, faults)
    if not table.features:
        raise InputError(f"{path} has no column of numbers, only {listing(names)}. {LAYOUT}")
    return table if start else Table(str(path), table.rows())


def split(path: Path) -> list[pa.ChunkedArray]:
    """Every cell of the file as text, by column. Short rows are padded with empty cells."""
    pattern = glob.escape(str(path.resolve()))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute("SET enable_progress_bar = false")

        def read(delimiter: str) -> list[pa.ChunkedArray]:
            sniffed = "SELECT Delimiter, len(Columns) FROM sniff_csv($1" + delimiter + ")"
            [(separator, width)] = db.execute(sniffed, [pattern]).fetchall()
            columns = {f"c{number}": "VARCHAR" for number in range(width)}
            table = db.sql(READ_CELLS, params=[pattern, separator, columns]).to_arrow_table()
            return [column.fill_null("") for column in table.columns]

        cells = read("")
        # With no header to go by, 1,5;2,5 looks like three cells between commas.
        if any(count(column[:TOP], r"^\d+;[+-]?\d+$") for column in cells[1:-1]):
            again = read(", delim = ';'")
            cells = again if all(map(is_meant_as_numbers, again)) else cells
    return cells


def with_decimal_points(cells: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    if not any(count(column, DECIMAL_COMMA) for column in cells if is_meant_as_numbers(column)):
        return cells
    # Points become apostrophes: beside decimal commas, 1.234 is no number that we dare to read.
    grouped = [pc.replace_substring(column, ".", "'") for column in cells]
    return [pc.replace_substring(column, ",", ".") for column in grouped]


def without_margins(cells: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Drop empty rows and columns, and the lone pieces of text that title a wider table."""
    filled = np.array([pc.match_substring_regex(column, r"\S").to_numpy() for column in cells])
    counts = filled.sum(0)
    keep = counts > 0
    for row in np.flatnonzero(keep)[:TOP] if counts.max(initial=0) > 1 else []:
        if counts[row] > 1 or not filled[0, row] or count(cells[0][row : row + 1], NUMBER):
            break
        keep[row] = False
    return [c.filter(keep) for c, used in zip(cells, filled, strict=True) if used[keep].any()]


def has_header(cells: list[pa.ChunkedArray]) -> bool:
    """Whether text stands above numbers, or the first row is pandas's 0, 1, 2, ..."""
    first = [column[0].as_py() for column in cells]
    counting = [str(number) for number in range(len(first))]
    if first == ["", *counting[:-1]] or (first == counting and not is_whole(cells)):
        return True
    above_numbers = [column[:1] for column in cells if is_meant_as_numbers(column[1:TOP])]
    words = [not count(top, f"{NUMBER}|{MISSING}") for top in above_numbers]
    return any(words) or not above_numbers or first[0] == "" or len(above_numbers) < len(cells)


def is_whole(cells: list[pa.ChunkedArray]) -> bool:
    return not any(count(column[:TOP], r"\.") for column in cells)


def is_meant_as_numbers(column: pa.ChunkedArray) -> bool:
    """Whether most cells that are not missing are numbers, judged on a spread of them."""
    sample = column.take(np.arange(0, len(column), max(1, len(column) // TOP)))
    return 2 * count(sample, f"{NUMBER}|{MEANT_AS_NUMBER}") > len(sample) - count(sample, MISSING)


def numbers(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """The column as floats, and the first row that is neither a number nor missing, or −1."""
    readable = pc.match_substring_regex(column, NUMBER)
    known = pc.or_(readable, pc.match_substring_regex(column, MISSING))
    return pc.if_else(readable, column, "nan").cast(pa.float64()), pc.index(known, False).as_py()


def count(column: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(column, pattern)).as_py() or 0)
