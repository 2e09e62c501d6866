"""The model `duplicates`, trained without labels, in a server of its own."""

import csv
import io
from dataclasses import dataclass

from ..server import Server
from .records import Records, pairwise_f1


@dataclass
class Resolution:
    """The F1 of the export, and the number of things: its mean and 90% interval."""

    f1: float
    count: list[float]
    converged: bool
    pairs: int
    cpu_seconds: float
    """From the rows to that count."""


def resolve(records: Records) -> Resolution:
    text, sources = io.StringIO(), records.sources or [0] * len(records.rows)
    rows = ([number, source, *row] for number, (source, row) in enumerate(zip(sources, records.rows, strict=True)))
    csv.writer(text).writerows([["id", "source", *records.columns], *rows])
    columns = ", ".join(f"{column} TEXT" for column in records.columns)
    options = f"compare = '{', '.join(records.columns)}'" + (", unique_within = 'source'" if records.sources else "")
    with Server() as server:
        start = server.cpu_seconds()
        server.sql(f"CREATE TABLE record (id BIGINT PRIMARY KEY, source INT, {columns})")
        server.load("record", text.getvalue().encode())
        server.sql(f"CREATE MODEL same ON record (entity) USING duplicates WITH ({options}); TRAIN MODEL same")
        count = server.sql("SET time_budget = 600; SELECT estimate(count(DISTINCT entity)) FROM record")
        spent = server.cpu_seconds() - start
        export = [entity for _, entity, _ in server.sql("SELECT * FROM resolve('record')")["rows"]]
        [[pairs]] = server.sql("SELECT count(*) FROM same_pairs")["rows"]
    return Resolution(pairwise_f1(records.truth, export), count["rows"][0], count["converged"], pairs, spent)
