"""The model `duplicates`, trained without labels, in a server of its own."""

import csv
import io
import time

from ..server import Server
from .records import Records, pairwise_f1


def resolve(records: Records) -> tuple[float, float, int, bool]:
    """The F1 of the export, the seconds from the rows to it, the number of pairs, and whether it converged."""
    text, sources = io.StringIO(), records.sources or [0] * len(records.rows)
    rows = ([number, source, *row] for number, (source, row) in enumerate(zip(sources, records.rows, strict=True)))
    csv.writer(text).writerows([["id", "source", *records.columns], *rows])
    columns = ", ".join(f"{column} TEXT" for column in records.columns)
    options = f"compare = '{', '.join(records.columns)}'" + (", unique_within = 'source'" if records.sources else "")
    with Server() as server:
        start = time.perf_counter()
        server.sql(f"CREATE TABLE record (id BIGINT PRIMARY KEY, source INT, {columns})")
        server.load("record", text.getvalue().encode())
        server.sql(f"CREATE MODEL same ON record (entity) USING duplicates WITH ({options}); TRAIN MODEL same")
        export = server.sql("SELECT * FROM resolve('record')")
        elapsed = time.perf_counter() - start
        [[pairs]] = server.sql("SELECT count(*) FROM same_pairs")["rows"]
    return pairwise_f1(records.truth, [row[1] for row in export["rows"]]), elapsed, pairs, export["converged"]
