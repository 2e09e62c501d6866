"""Python's values as the JSON of a request. The server gives a string the type of its place in the statement."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

Json = None | bool | int | float | str | list["Json"]


def encode(value: object) -> Json:
    match value:
        case None | bool() | str():
            return value
        case int():
            # The server would read a longer one as a float.
            return value if -(2**63) <= value < 2**63 else str(value)
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal() | UUID():
            return str(value)
        case bytes() | bytearray() | memoryview():
            return "\\x" + value.hex()
        case Iterable() if not isinstance(value, Mapping):
            return [encode(item) for item in value]
        # pandas' missing time is a date too, and differs from itself.
        case date() if value != value:
            return None
        # A plain timestamp ignores the offset, and a load would store UTC there.
        case datetime() if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
        case _:
            return encode(_plain(value))


def _plain(value: object) -> object:
    """A value of NumPy, pandas or Arrow as one of Python's own."""
    # Arrow lacks NumPy's units that are longer than a second.
    item = value.item() if type(value).__module__ == "numpy" and hasattr(value, "item") else value
    if isinstance(item, date | timedelta | None):
        return item
    refusal = TypeError(f"a parameter cannot be a {type(value).__name__}")
    try:
        plain = pa.scalar(value, from_pandas=True).as_py()  # type: ignore[call-overload]
    except pa.ArrowException:
        raise refusal from None
    if type(plain) is type(value):
        raise refusal
    return plain
