"""Times a million rows on their way from a frame to a durable table and back, through the installed Python package."""

import statistics
import tempfile

import numpy as np
import pandas as pd
import polars as pl

import marginalia

from .server import seconds

ROWS = 1_000_000
REPEATS = 5

random = np.random.default_rng(0)
posts = pd.DataFrame(
    {
        "id": np.arange(ROWS),
        "score": random.random(ROWS),
        "seen": np.datetime64("2024-01-01", "us") + random.integers(10**13, size=ROWS),
        "author": np.char.add("author ", random.integers(100_000, size=ROWS).astype(str)),
    }
)

print("| Frame | `load`, s | `sql` and back to a frame, s |\n|---|---|---|")
with tempfile.TemporaryDirectory() as folder, marginalia.connect(folder, progress=False) as db:
    for library, frame in [("pandas", posts), ("polars", pl.from_pandas(posts))]:
        loads, reads = [], []
        for _ in range(REPEATS):
            loads.append(seconds(lambda frame=frame: db.load("post", frame, key="id")))
            reads.append(seconds(lambda library=library: getattr(db.sql("SELECT * FROM post"), f"to_{library}")()))
            db.sql("DROP TABLE post")
        print(f"| {library} | {statistics.median(loads):.2f} | {statistics.median(reads):.2f} |")
