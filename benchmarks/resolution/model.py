"""The model `duplicates`, trained without labels, in a server of its own."""

import csv
import io
from dataclasses import dataclass

from ..server import Server
from .records import Records, pairwise_f1

COUNT = "SET time_budget = 40; SELECT estimate(count(DISTINCT entity)) FROM record"
WRITES = 100


@dataclass
class Resolution:
    """The F1 of the export, and the number of things: its mean and 90% interval."""

    f1: float
    count: list[float]
    converged: bool
    pairs: int
    cpu_seconds: float
    """From the rows to that count."""


def train(server: Server, records: Records) -> None:
    text, sources = io.StringIO(), records.sources or [0] * len(records.rows)
    rows = ([number, source, *row] for number, (source, row) in enumerate(zip(sources, records.rows, strict=True)))
    csv.writer(text).writerows([["id", "source", *records.columns], *rows])
    columns = ", ".join(f"{column} TEXT" for column in records.columns)
    options = f"compare = '{', '.join(records.columns)}'" + (", unique_within = 'source'" if records.sources else "")
    server.sql(f"CREATE TABLE record (id BIGINT PRIMARY KEY, source INT, {columns})")
    server.load("record", text.getvalue().encode())
    server.sql(f"CREATE MODEL same ON record (entity) USING duplicates WITH ({options}); TRAIN MODEL same")


def resolve(records: Records) -> Resolution:
    with Server() as server:
        start = server.cpu_seconds()
        train(server, records)
        count = server.sql(COUNT)
        spent = server.cpu_seconds() - start
        export = [entity for _, entity, _ in server.sql("SELECT * FROM resolve('record')")["rows"]]
        [[pairs]] = server.sql("SELECT count(*) FROM same_pairs")["rows"]
    return Resolution(pairwise_f1(records.truth, export), count["rows"][0], count["converged"], pairs, spent)


def time_writes(people: Records) -> list[float]:
    """The mean CPU seconds of an insert, which adds one of the last rows, and of a true verdict."""
    kept = len(people.rows) - WRITES
    values = (", ".join(f"'{value}'" for value in row) for row in people.rows[kept:])
    inserts = [f"INSERT INTO record VALUES ({key}, 0, {row})" for key, row in enumerate(values, kept)]
    with Server() as server:
        train(server, Records(people.columns, people.rows[:kept], people.truth[:kept]))
        server.sql(COUNT)
        pairs = server.sql(f"SELECT a, b FROM same_pairs ORDER BY (a + b) % 1000, a LIMIT {WRITES}")["rows"]
        judged = ((a, b, people.truth[a] == people.truth[b]) for a, b in pairs)
        verdicts = [f"INSERT INTO same_verdicts VALUES {verdict}" for verdict in judged]

        def mean_time(statements: list[str]) -> float:
            start = server.cpu_seconds()
            for statement in statements:
                server.sql(statement)
            return (server.cpu_seconds() - start) / len(statements)

        return [mean_time(inserts), mean_time(verdicts)]
