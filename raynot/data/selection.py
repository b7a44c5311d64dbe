"""Which columns of a table are features, and which of its rows make one side."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raynot.core.steps import check_domain
from raynot.data.settings import DataSettings
from raynot.data.table import Piece, Rows, Table, is_numeric, listing
from raynot.errors import InputError

SPILL_FROM_BYTES = 2**26


def choose_features(
    source: Piece, target: Piece, settings: DataSettings
) -> tuple[list[str] | None, list[str]]:
    """The features' names, if either side has names, and the columns that are left out."""
    labels = (settings.split_by, settings.test_by)
    ours, theirs = (
        None if piece.features is None else [n for n in piece.features if n not in labels]
        for piece in (source, target)
    )
    if settings.columns:
        if ours is None or theirs is None:
            raise InputError("data.columns chooses by name, so both tables need column names.")
        ours = source.expanded(list(dict.fromkeys(settings.columns)))
    elif ours and theirs and set(ours) != set(theirs):
        differences = [
            f"only {piece.origin} has {listing(extra)}"
            for piece, own, other in ((source, ours, set(theirs)), (target, theirs, set(ours)))
            if (extra := [name for name in own if name not in other])
        ]
        raise InputError(
            f"The two sides have different numeric columns: {'; '.join(differences)}. "
            "Rename them, or choose the shared ones with data.columns."
        )
    names = ours or theirs
    used = {*(names or ()), *labels}
    unused = [
        column
        for piece in (source, target)
        for column in (piece.cells.column_names if piece.block is None else piece.block_names or [])
        if column not in used and f"{column}[0]" not in used
    ]
    return names, list(dict.fromkeys(unused))


@dataclass(frozen=True)
class Selection:
    """Checked rows, which can be read again quickly."""

    origin: str
    length: int
    width: int
    read: Callable[[], Iterator[Rows]]
    reserved: NDArray[np.bool_] | None  # which are in the test group
    dropped: int


def select(
    stack: ExitStack,
    table: Table,
    names: list[str] | None,
    group: tuple[str, ...] | None,
    settings: DataSettings,
) -> Selection:
    """Parse the table once. Its rows wait on disk, in their own precision, for later passes."""
    spill = stack.enter_context(tempfile.SpooledTemporaryFile(SPILL_FROM_BYTES))  # noqa: SIM115
    lengths, reserved, dropped = [], [], 0
    side, test = Group(settings.split_by, group), Group(settings.test_by, settings.test_group)
    for piece in table:
        kept = np.ones(len(piece), bool)
        if group:
            kept = side.contains(piece)
        rows = rows_of(piece, names, kept, settings.drop_missing)
        if settings.drop_missing:
            whole = ~np.isnan(rows).any(1)
            dropped, kept = dropped + int((kept & ~whole).sum()), kept & whole
        if settings.test_group:
            reserved.append(test.contains(piece)[kept])
        rows = rows if kept.all() else rows[kept]
        check_domain(settings.transform, rows, table.origin)
        np.save(spill, rows)
        lengths.append(len(rows))
    origin = table.origin + (f" where {settings.split_by} is {listing(group)}" if group else "")
    side.check(table.origin)
    test.check(table.origin)

    def read() -> Iterator[Rows]:
        spill.seek(0)
        return (np.load(spill) for _ in lengths)

    in_test = np.concatenate(reserved) if reserved else None
    return Selection(origin, sum(lengths), rows.shape[1], read, in_test, dropped)


def rows_of(piece: Piece, names: list[str] | None, wanted: NDArray[np.bool_], gaps: bool) -> Rows:
    """A gap in a row of some other group is no fault."""
    rows = piece.rows(names, gaps=True)
    try:
        for row in () if gaps else np.flatnonzero(wanted & np.isnan(rows).any(1))[:1]:
            piece.slice(row, row + 1).rows(names)
    except InputError as error:
        raise InputError(f"{error} To leave such rows out, set data.drop_missing=true.") from None
    return rows


@dataclass
class Group:
    """The rows with one of `labels` in `column`. They match as text, or as numbers: 2 is 2.0."""

    column: str | None
    labels: tuple[str, ...] | None
    seen: dict[str, None] = field(default_factory=dict)
    matched: set[str | float] = field(default_factory=set)

    def contains(self, piece: Piece) -> NDArray[np.bool_]:
        assert self.column and self.labels
        cells, found = piece.labels(self.column), []
        cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
        wanted = {spelling for label in self.labels for spelling in spellings(label)}
        exact = not is_numeric(piece.cells[self.column].type)
        for value in pc.unique(cells).drop_null().to_pylist():
            self.seen[str(value)] = None
            if shared := wanted.intersection(spellings(str(value), exact)):
                self.matched |= shared
                found.append(value)
        return np.asarray(pc.is_in(cells, pa.array(found, cells.type)))

    def check(self, origin: str) -> None:
        for label in self.labels or ():
            if self.matched.isdisjoint(spellings(label)):
                raise InputError(
                    f"There is no row in {origin} where {self.column} is {label!r}. "
                    f"That column holds {listing(list(self.seen))}."
                )


def spellings(label: str, exact: bool = False) -> Iterator[str | float]:
    """YAML has changed the case of true and false, and the zeros of a number."""
    text = label.strip()
    yield text.lower() if text.lower() in ("true", "false") else text
    with suppress(ValueError):
        if not exact or str(float(text)) == text:
            yield float(text)
