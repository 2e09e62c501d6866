"""SQL's intervals as durations, which Python, pandas and polars all have."""

from contextlib import suppress
from datetime import timedelta

import pyarrow as pa


def as_durations(table: pa.Table) -> pa.Table:
    """A column stays as it is if it has months, whose length varies, or is too long for a duration."""
    for position, field in enumerate(table.schema):
        if field.type != pa.month_day_nano_interval():
            continue
        intervals = table.column(position).to_pylist()
        if any(it and (it.months or it.nanoseconds % 1000) for it in intervals):
            continue
        with suppress(OverflowError, pa.ArrowInvalid):
            lengths = [it and timedelta(it.days, microseconds=it.nanoseconds // 1000) for it in intervals]
            table = table.set_column(position, field.name, pa.array(lengths, pa.duration("us")))
    return table
