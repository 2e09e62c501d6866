"""The result of a statement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from marginalia import display

if TYPE_CHECKING:
    import pandas
    import polars

BASES = {"sample": "calibrated on a sample", "training": "calibrated by training", "assumed": "model error assumed"}


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """Rows, and how far to trust them. Iterating gives each row as a tuple."""

    _table: pa.Table
    worlds: int | None
    """How many worlds the probabilities rest on. None for a certain answer."""
    converged: bool
    calibration: str | None
    """What the doubt about the model rests on: `sample`, `training` or `assumed`."""
    command: str | None
    """What a statement other than a query did, such as `INSERT 0 3`."""
    notices: list[str]

    @property
    def columns(self) -> list[str]:
        return self._table.column_names

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        frame = self._table.to_pandas()
        # By default, integers beside a NULL become floats, which changes a long key.
        for position, column in enumerate(self._table.columns):
            if column.null_count and pa.types.is_integer(column.type):
                integers = column.to_pandas(types_mapper=lambda _: pandas.Int64Dtype())
                frame.isetitem(position, integers.array)
            elif pa.types.is_nested(column.type):
                frame.isetitem(position, pandas.Series(column.to_pylist(), dtype=object).array)
        return frame

    def to_polars(self) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self._table)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return self._table.num_rows

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self._table.to_batches():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def __repr__(self) -> str:
        return display.text(self._table, self._remarks())

    def _repr_html_(self) -> str:
        return display.html(self._table, self._remarks())

    def _remarks(self) -> list[str]:
        facts = [self.command or f"{len(self):,} {'row' if len(self) == 1 else 'rows'}"]
        if len(self) > display.MOST_ROWS:
            facts.append(f"the first {display.MOST_ROWS} are shown")
        if self.worlds:
            facts.append(f"{self.worlds:,} worlds")
        if not self.converged:
            facts.append("NOT CONVERGED")
        if self.calibration:
            facts.append(BASES.get(self.calibration, self.calibration))
        return [" · ".join(facts), *self.notices]
