"""The first rows of an answer, as text and as HTML. Stored text is escaped in both."""

import math
from decimal import Decimal
from html import escape
from typing import Any

import pyarrow as pa

MOST_ROWS = 50
MOST_CHARACTERS = 200
FLOAT_DIGITS = 15
COLOUR = "#3b82c4"
# Without these classes, a notebook typesets what lies between two dollar signs.
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"

Column = tuple[str, list[Any]]


def text(table: pa.Table, remarks: list[str]) -> str:
    columns = [[_printable(name), *map(_value, values)] for name, values in _head(table)]
    widths = [max(map(len, column)) for column in columns]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([*lines, *map(_printable, remarks)])


def html(table: pa.Table, remarks: list[str]) -> str:
    columns = _drawn(_head(table))
    headings = "".join(f"<th>{_escaped(name)}</th>" for name, _ in columns)
    rows = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*(cells for _, cells in columns), strict=True))
    grid = f"<table><thead><tr>{headings}</tr></thead><tbody>{rows}</tbody></table>" if columns else ""
    notes = "".join(f"<div><small>{_escaped(remark)}</small></div>" for remark in remarks)
    return f'<div class="{NO_MATHEMATICS}">{grid}{notes}</div>'


def _head(table: pa.Table) -> list[Column]:
    head = table.slice(0, MOST_ROWS)
    return [(name, column.to_pylist()) for name, column in zip(head.column_names, head.columns, strict=True)]


def _drawn(columns: list[Column]) -> list[Column]:
    """Cells of HTML. A bar takes the columns `probability` and `std_error`; an interval `x`, `x_low` and `x_high`."""
    drawn: list[Column] = []
    while columns:
        name, values = columns[0]
        numeric = [name if all(map(_is_drawable, values)) else None for name, values in columns[:3]]
        if numeric == [name, f"{name}_low", f"{name}_high"]:
            taken, cells = 3, _intervals(values, columns[1][1], columns[2][1])
        elif numeric[0] == "probability" and all(value is not None and 0 <= value <= 1 for value in values):
            has_errors = numeric[1:2] == ["std_error"]
            errors = columns[1][1] if has_errors else [None] * len(values)
            taken, cells = 1 + has_errors, list(map(_bar, values, errors))
        else:
            taken, cells = 1, [f"<td>{escape(_value(value))}</td>" for value in values]
        drawn.append((name, cells))
        columns = columns[taken:]
    return drawn


def _is_drawable(value: object) -> bool:
    return value is None or (isinstance(value, int | float | Decimal) and math.isfinite(value))


def _bar(probability: float, error: float | None) -> str:
    label = _rounded(probability, 1 - float(probability)) + (f" ± {error:.2g}" if error else "")
    return _figure(label, _mark(0, float(probability), opacity=1))


def _intervals(means: list[Any], lows: list[Any], highs: list[Any]) -> list[str]:
    """All on one axis, which takes in zero."""
    ends = [0.0, *(float(value) for value in means + lows + highs if value is not None)]
    least, extent = min(ends), (max(ends) - min(ends)) or 1

    def cell(*values: float | None) -> str:
        known = [float(value) for value in values if value is not None]
        width = max(known, default=0) - min(known, default=0)
        label = "{} ({} to {})".format(*(_rounded(value, width) for value in values))
        if len(known) < len(values):
            return _figure(label, "")
        mean, low, high = ((value - least) / extent for value in known)
        return _figure(label, _mark(low, high, opacity=0.4) + _mark(mean, mean, opacity=1))

    return list(map(cell, means, lows, highs))


def _mark(start: float, stop: float, opacity: float) -> str:
    place = f"left:{start:.1%};width:{stop - start:.1%};min-width:2px"
    return f'<span style="position:absolute;{place};height:100%;background:{COLOUR};opacity:{opacity}"></span>'


def _figure(label: str, marks: str) -> str:
    track = "display:inline-block;position:relative;width:10em;height:0.8em;background:rgba(128,128,128,0.15)"
    return f'<td style="text-align:left;white-space:nowrap"><span style="{track}">{marks}</span> {label}</td>'


def _rounded(estimate: float | None, doubt: float) -> str:
    """Four digits, or as many as show two of the doubt, so that rounding never makes it look certain."""
    if not isinstance(estimate, float):
        return _value(estimate)
    magnitude = Decimal(estimate).adjusted()
    needed = magnitude - Decimal(doubt).adjusted() + 2 if doubt else FLOAT_DIGITS
    whole = magnitude + 1 if magnitude < FLOAT_DIGITS else 0
    digits = max(4, needed, whole)
    return f"{estimate:.{digits}g}" if digits <= FLOAT_DIGITS else repr(estimate)


def _value(value: object) -> str:
    whole = "NULL" if value is None else str(value)
    return _printable(whole[:MOST_CHARACTERS] + "…" * (len(whole) > MOST_CHARACTERS))


def _escaped(words: str) -> str:
    return escape(_printable(words))


def _printable(words: str) -> str:
    """A terminal would obey control characters, and a direction mark would reorder the cells beside it."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in words)
