"""The run folder: where each thing goes. Every file in it is written whole or not at all."""

import io
import json
import re
import zlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from raynot import storage
from raynot.run.lock import hold
from raynot.storage import Place

Row = dict[str, Any]

PRIVATE = ".raynot"
RESULT, HISTORY = "result.json", "metrics.parquet"
WHEN = ("step", "seconds", "progress")  # the columns of the history that are no metrics
CHECKPOINT = re.compile(r"step-(\d+)-([0-9a-f]{8})\.pt")


@dataclass(frozen=True)
class RunFolder:
    path: Place

    def held(self, wait: float = 0.0) -> AbstractContextManager[None]:
        return hold(self.path / PRIVATE / "lock", self.path, wait)

    def write(self, name: str, content: bytes | str) -> None:
        storage.write(self.path / name, content.encode() if isinstance(content, str) else content)

    def text(self, name: str) -> str | None:
        file = self.path / name
        return file.read_bytes().decode() if file.is_file() else None

    def read_json(self, name: str) -> Any:
        return json.loads(self.text(name) or "null")

    def write_json(self, name: str, content: object) -> None:
        self.write(name, json.dumps(content, indent=2))

    def write_table(self, name: str, rows: list[Row], first: tuple[str, ...] = ()) -> None:
        names = dict.fromkeys([*first, *(name for row in rows for name in row)])
        table = pa.table({name: [row.get(name) for row in rows] for name in names})
        pyarrow.parquet.write_table(table, buffer := io.BytesIO())
        self.write(name, buffer.getvalue())

    def history(self) -> list[Row]:
        if not (self.path / HISTORY).is_file():
            return []
        rows = pyarrow.parquet.ParquetFile(io.BytesIO((self.path / HISTORY).read_bytes())).read()
        return [{k: v for k, v in row.items() if v is not None} for row in rows.to_pylist()]

    def checkpoints(self) -> list[tuple[int, int, Place]]:
        """Step, checksum and file, newest first."""
        files = storage.children(self.path / "checkpoints")
        named = [(CHECKPOINT.fullmatch(file.name), file) for file in files]
        found = [(int(name[1]), int(name[2], 16), file) for name, file in named if name]
        return sorted(found, key=lambda entry: entry[0], reverse=True)

    def add_checkpoint(self, step: int, state: bytes, keep: int) -> None:
        name = f"step-{step:09}-{zlib.crc32(state):08x}.pt"
        self.write(f"checkpoints/{name}", state)
        others = [(at, file) for at, _, file in self.checkpoints() if file.name != name]
        earlier = [file for at, file in others if at < step][: keep - 1]
        for _, file in others:
            if file not in earlier:
                storage.remove(file)

    def last_checkpoint(self) -> tuple[bytes | None, list[str]]:
        """The newest one that is whole, and the names of newer ones that are damaged."""
        damaged: list[str] = []
        for _, checksum, file in self.checkpoints():
            if zlib.crc32(state := file.read_bytes()) == checksum:
                return state, damaged
            damaged.append(file.name)
        return None, damaged

    def tidy(self) -> None:
        """Remove what a killed process was in the middle of writing."""
        for folder in (self.path, self.path / "checkpoints"):
            for file in storage.children(folder):
                if file.name.startswith(storage.PARTIAL):
                    storage.remove(file)
