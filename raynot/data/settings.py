"""The `data` settings: what to read, and how to prepare it."""

import os
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from raynot.data.images import PUBLISHED
from raynot.storage import Remote, locate

MOST_FEATURES = 4096
SMALLEST_SIDE, LARGEST_SIDE = 8, 256


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def as_pair(value: object) -> object:
    return (value, value) if isinstance(value, int | float | str) else value


def as_labels(value: object) -> object:
    """One label or several, as text. YAML has by now made numbers, dates and truths of some."""
    return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


def as_location(value: object) -> object:
    is_place = isinstance(value, str | os.PathLike | Remote) and value not in PUBLISHED
    return str(locate(value)) if is_place else value  # type: ignore[arg-type]


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Location = Annotated[str, BeforeValidator(as_location)]  # an absolute path, a URI or a known name
Labels = Annotated[tuple[str, ...], BeforeValidator(as_labels), Field(min_length=1)]
Side = Annotated[int, Field(ge=SMALLEST_SIDE, le=LARGEST_SIDE)]


class DataSettings(Section):
    source: Location | None = None
    target: Location | None = None
    columns: Labels | None = None
    matrix: str | None = None
    drop_missing: bool = False
    split_by: str | None = None
    source_group: Labels | None = None
    target_group: Labels | None = None
    test_by: str | None = None
    test_group: Labels | None = None
    transform: Literal["none", "log1p", "arcsinh"] = "none"
    cofactor: float = Field(5.0, gt=0)
    standardize: bool = False
    pca: int | None = Field(None, ge=1, le=MOST_FEATURES)
    image_size: Annotated[tuple[Side, Side], BeforeValidator(as_pair)] | None = None
    rows: int = Field(1_000_000, ge=20, le=10**8)
    held_out: float = Field(0.15, gt=0, le=0.4)
    seed: Seed = 0

    @model_validator(mode="after")
    def groups_are_whole(self) -> Self:
        for names in (("split_by", "source_group", "target_group"), ("test_by", "test_group")):
            if len({getattr(self, name) is None for name in names}) > 1:
                raise ValueError(f"{', '.join(names)} must be set together")
        if both := set(self.source_group or ()) & set(self.target_group or ()):
            raise ValueError(f"{both.pop()!r} is in both source_group and target_group")
        return self

    def for_tables_only(self) -> list[str]:
        """Which such settings were changed from their defaults."""
        names = ("columns", "split_by", "test_by", "transform", "standardize", "pca")
        return [n for n in names if getattr(self, n) != type(self).model_fields[n].default]
