"""Frames and files as the parts of one form, which the server loads together or not at all."""

import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

if TYPE_CHECKING:
    import pandas

CHUNK_BYTES = 1 << 20
BATCH_ROWS = 1 << 16
# As browsers escape a file's name.
ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})


class Frame(Protocol):
    """A table of pandas, polars, Arrow, DuckDB or any other library that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...  # noqa: ANN401


FilePath = str | os.PathLike[str]
Source = Frame | FilePath | Iterable[FilePath]
Part = tuple[str, Iterable[bytes | memoryview]]


@dataclass(frozen=True)
class Loaded:
    rows: int
    evidence: int
    """How many cells of uncertain columns were given a value."""
    created: bool
    notices: list[str]
    """What the load decided."""


def form(source: Source) -> tuple[str, Iterator[bytes | memoryview]]:
    """Its content type and its body."""
    boundary = secrets.token_hex(16)
    return f"multipart/form-data; boundary={boundary}", _body(_parts(source), boundary)


def _body(parts: list[Part], boundary: str) -> Iterator[bytes | memoryview]:
    for name, chunks in parts:
        disposition = f'Content-Disposition: form-data; name="file"; filename="{name.translate(ESCAPES)}"'
        yield f"--{boundary}\r\n{disposition}\r\n\r\n".encode(errors="replace")
        yield from chunks
        yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()


def _parts(source: Source) -> list[Part]:
    if hasattr(source, "__arrow_c_stream__"):
        return [("frame.arrows", [_stream(source)])]
    is_one = isinstance(source, str | os.PathLike) or not isinstance(source, Iterable) or isinstance(source, dict)
    files = [file for path in ([source] if is_one else source) for file in _files(path)]  # type: ignore[union-attr]
    if not files:
        raise FileNotFoundError("found no file to load")
    return [(str(file), _chunks(file)) for file in files]


def _stream(frame: Any) -> memoryview:  # noqa: ANN401
    if hasattr(type(frame), "to_frame"):
        frame = frame.to_frame()
    if "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame):
        frame = _from_pandas(frame)
    table, file = pa.table(frame), pa.BufferOutputStream()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, BATCH_ROWS)
    return memoryview(file.getvalue())


def _from_pandas(frame: "pandas.DataFrame") -> pa.Table:
    import pandas

    # An index is data, unless it only numbers the rows, or was made of columns that are still there.
    is_numbering = frame.index.names == [None] and (frame.index.dtype.kind in "iu" or frame.empty)
    is_repeated = all(name in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=is_numbering or is_repeated)
    # Arrow would hold the month 2020-01 as the number 600, and a bin as a struct.
    for name, kind in frame.dtypes.items():
        of_values = kind.categories.dtype if isinstance(kind, pandas.CategoricalDtype) else kind
        if isinstance(of_values, pandas.PeriodDtype | pandas.IntervalDtype):
            frame[name] = frame[name].map(str, na_action="ignore").astype("string")
    return pa.Table.from_pandas(frame, preserve_index=False)


def _files(path: object) -> Iterator[Path]:
    """A file, or those of a folder at any depth, in order of name, but for hidden ones."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a frame of pandas, polars or Arrow, or paths, and not a {type(path).__name__}")
    found = Path(path).expanduser()
    if not found.is_dir():
        yield found
        return
    for entry in sorted(found.iterdir()):
        if not entry.name.startswith("."):
            yield from _files(entry)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
