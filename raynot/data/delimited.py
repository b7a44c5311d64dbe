"""CSV files. DuckDB splits them into cells; which cells are numbers is decided here.

DuckDB can also guess headers, types, comments and rows to skip, but a wrong guess there drops a
row or a column in silence. Every rule below keeps the data or refuses it.
"""

import csv
import glob
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynot.data.table import Piece, listing, spans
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
                  auto_detect = false, null_padding = true, parallel = false, strict_mode = $4)
"""


Cells = list[pa.ChunkedArray]


def read_delimited(path: Path, origin: str) -> Iterator[Piece]:
    """The first piece shows the layout. A later cell that does not fit it is a fault."""
    pieces = (kept for cells in split(path, origin) if len((kept := without_empty_rows(cells))[0]))
    if (first := next(pieces, None)) is None:
        raise InputError(f"{origin} is empty.")
    untitled = without_titles(first)
    layout, cells = Layout.of(origin, untitled)
    if not layout.has_header and is_one_decimal_column(cells, len(untitled[0]) < len(first[0])):
        raise InputError(
            f"{origin} may be two columns of whole numbers, or one with decimal commas. "
            "Name both columns in a header, or use decimal points."
        )
    first = cells
    row, last = 0, pa.chunked_array([], pa.string())
    for cells in itertools.chain([first], pieces):
        if len(cells[0]):
            yield layout.piece(cells, row)
            row, last = row + len(cells[0]), cells[layout.used[0]][-1:]
    if row == 0:
        raise InputError(f"{origin} has a header and no rows.")
    if count(pc.utf8_trim_whitespace(last), SUMMARY):
        raise InputError(f"The last row of {origin} is a {last[0].as_py()!r}. Remove it.")


@dataclass(frozen=True)
class Layout:
    origin: str
    used: list[int]  # the columns that are not empty
    names: list[str]
    has_header: bool
    numeric: list[bool]
    decimal_commas: bool

    @classmethod
    def of(cls, origin: str, cells: Cells) -> tuple["Layout", Cells]:
        """The layout, and the cells below the header."""
        used = [index for index, column in enumerate(cells[:-1]) if count(column, r"\S")]
        trimmed = [pc.utf8_trim_whitespace(cells[index]) for index in used]
        commas = any(count(c, DECIMAL_COMMA) for c in trimmed if is_meant_as_numbers(c))
        start = int(has_header(origin, [with_decimal_points(c[:TOP], commas) for c in trimmed]))
        names = [c[0].as_py() if start else str(i + 1) for i, c in enumerate(trimmed)]
        numeric = [is_meant_as_numbers(column[start:]) for column in trimmed]
        if len(cells[0]) > start and not any(numeric):
            raise InputError(f"{origin} has no column of numbers, only {listing(names)}. {LAYOUT}")
        if start and names[0] and not names[-1]:
            raise InputError(
                f"The header of {origin} is a cell shorter than its rows, as when R writes row "
                "names. Add a name for the column that lacks one."
            )
        return cls(origin, used, names, bool(start), numeric, commas), [c[start:] for c in cells]

    def piece(self, cells: Cells, first_row: int) -> Piece:
        for index in set(range(len(cells))).difference(self.used):
            if (row := pc.index(filled(cells[index]), True).as_py()) >= 0:
                where = f"{self.origin}, row {first_row + row + 1}"
                raise InputError(f"{where} has more cells than the rows above. {LAYOUT}")
        typed = pa.table([cells[index] for index in self.used], names=self.names)
        columns, faults = typed.columns, {}
        for index in np.flatnonzero(self.numeric).tolist():
            spelled = with_decimal_points(columns[index], self.decimal_commas)
            columns[index], row = numbers(spelled)
            if row >= 0:
                faults[self.names[index]] = (
                    f"{self.origin}, column {self.names[index]}, row {first_row + row + 1}: "
                    f"{typed[index][row].as_py()!r} is not a plain number. Use one decimal mark, "
                    f"and no units or grouping. {LAYOUT}"
                )
        piece = Piece(
            self.origin, first_row, pa.table(columns, names=self.names), typed=typed, faults=faults
        )
        if self.has_header:
            return piece
        return Piece(self.origin, first_row, block=piece.rows(gaps=True))


def split(path: Path, origin: str) -> Iterator[Cells]:
    """Every cell as text, by column. Short rows are padded, and a last column shows long ones."""
    pattern = glob.escape(str(path.resolve()))
    with pa.input_stream(path) as file:
        top_bytes = file.read(2**20)
    # Only its lax mode takes mixed line endings, but that mode also mends stray quotes by guessing.
    strict = top_bytes.count(b"\r\n") in (0, top_bytes.count(b"\n"))
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as db:
        db.execute("SET enable_progress_bar = false")

        def read(delimiter: str) -> Iterator[Cells]:
            options = f"strict_mode = false, null_padding = true, parallel = false{delimiter}"
            sniffed = f"SELECT Delimiter, len(Columns) FROM sniff_csv($1, {options})"
            [(separator, width)] = db.execute(sniffed, [pattern]).fetchall()
            columns = {f"c{number}": "VARCHAR" for number in range(width + 1)}
            _, rows = next(spans(origin, 2**20, width))
            query = db.cursor().sql(READ_CELLS, params=[pattern, separator, columns, strict])
            cells: Cells = []
            for batch in query.to_arrow_reader(max(rows, 2 * TOP)):
                cells = [column.fill_null("") for column in pa.table(batch).columns]
                check_quotes(origin, cells, separator)
                yield cells
            if cells and not cells[-2][-1].as_py():
                check_end(origin, path, separator)

        top = next(pieces := read(""), [])
        # With no header to go by, 1,5;2,5 looks like three cells between commas.
        if any(count(column[:TOP], r"^\d+;[+-]?\d+$") for column in top[1:-2]):
            numeric = all(map(is_meant_as_numbers, next(read(", delim = ';'"))[:-1]))
            top = next(pieces := read(", delim = ';'" * numeric))
        yield from itertools.chain([top] if top else [], pieces)


def check_quotes(origin: str, cells: Cells, separator: str) -> None:
    """A quote that is never closed swallows the rows that follow it."""
    mark = re.escape(separator.replace("\\t", "\t"))
    whole_row = rf"\n([^\n{mark}]*{mark}){{{min(len(cells) - 2, 50)}}}[^\n]*\n"
    for column in cells:
        if pc.any(pc.match_substring(column, "\n")).as_py() and count(column, whole_row):
            cell = column.filter(pc.match_substring_regex(column, whole_row))[0].as_py()
            raise InputError(f"{origin} has a quote that is not closed, before {cell[:30]!r}.")


def check_end(origin: str, path: Path, separator: str) -> None:
    """At a quote that stays open to the end, DuckDB stops in silence, on a row that looks short."""
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as file:
        rows, line = csv.reader(file, delimiter=separator.replace("\\t", "\t"), strict=True), 0
        try:
            for _ in rows:
                line = rows.line_num
        except csv.Error:
            raise InputError(
                f"{origin} has a quote that is not closed, in line {line + 1}."
            ) from None


def with_decimal_points(column: pa.ChunkedArray, decimal_commas: bool) -> pa.ChunkedArray:
    if not decimal_commas:
        return column
    # Points become apostrophes: beside decimal commas, 1.234 is no number that we dare to read.
    return pc.replace_substring(pc.replace_substring(column, ".", "'"), ",", ".")


def filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.not_equal(pc.utf8_trim_whitespace(column), "")


def without_empty_rows(cells: Cells) -> Cells:
    keep = filled(cells[0])
    for column in cells[1:]:
        if pc.all(keep).as_py():
            return cells
        keep = pc.or_(keep, filled(column))
    return [column.filter(keep) for column in cells]


def without_titles(cells: Cells) -> Cells:
    """Drop the lone pieces of text that stand above a wider table."""
    counts = np.sum([filled(column[:TOP]).to_numpy() for column in cells], 0)
    titles = 0
    while counts.max() > 1 and counts[titles] == 1:
        if count(top := cells[0][titles : titles + 1], NUMBER) or not count(top, r"\S"):
            break
        titles += 1
    return [column[titles:] for column in cells]


def has_header(origin: str, cells: Cells) -> bool:
    """Whether text stands above numbers, or the first row is pandas's 0, 1, 2, ..."""
    first = [column[0].as_py() for column in cells]
    counting = [str(number) for number in range(len(first))]
    if first == ["", *counting[:-1]] or (first == counting and not is_whole(cells)):
        return True
    numeric = [column for column in cells if is_meant_as_numbers(column[1:TOP])]
    if not numeric or any(not count(column[:1], f"{NUMBER}|{MISSING}") for column in numeric):
        return True
    tops = [column[0].as_py() for column in numeric]
    # Such as years or wavelengths, above measurements that are not whole.
    rising = all(map(str.isdecimal, tops)) and list(map(int, tops)) == sorted(set(map(int, tops)))
    named = rising and len(tops) > 1 and not any(is_whole([column]) for column in numeric)
    if named and len(numeric) < len(cells):
        return True
    if len(numeric) < len(cells) or (named and len(tops) > 2):
        raise InputError(
            f"It is not clear whether the first row of {origin}, {listing(first)}, names the "
            "columns. Give the file a header of words."
        )
    return False


def is_one_decimal_column(cells: Cells, was_titled: bool) -> bool:
    two_whole = len(cells) == 3 and is_whole(cells)
    return two_whole and (was_titled or count(cells[1][:TOP], r"^0\d") > 0)


def is_whole(cells: Cells) -> bool:
    return not any(count(column[:TOP], r"\.") for column in cells)


def is_meant_as_numbers(column: pa.ChunkedArray) -> bool:
    """Whether most cells that are not missing are numbers, judged on a spread of them."""
    sample = column.take(np.arange(0, len(column), max(1, len(column) // TOP)))
    return 2 * count(sample, f"{NUMBER}|{MEANT_AS_NUMBER}") > len(sample) - count(sample, MISSING)


def numbers(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """The column as floats, and the first row that is neither a number nor missing, or −1."""
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.float64()), -1
    column = pc.utf8_trim_whitespace(column)
    readable = pc.match_substring_regex(column, NUMBER)
    known = pc.or_(readable, pc.match_substring_regex(column, MISSING))
    return pc.if_else(readable, column, "nan").cast(pa.float64()), pc.index(known, False).as_py()


def count(column: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(column, pattern)).as_py() or 0)
