"""A file into a new table on disk, beside DuckDB writing its own file. Each time is the median of five runs."""

import statistics
import subprocess
import tempfile
from pathlib import Path

import duckdb

from ..server import BINARY, Server, seconds
from .corpus import Corpus

RUNS = 5
NUMBERS = """SELECT i AS id, i // 500 AS doc, 'w' || hash(i) % 50000 AS word, hash(i + 1) % 100000 / 100 AS x
    FROM range(?) AS counted (i)"""


def by_http(path: Path) -> float:
    with Server() as server:
        return seconds(server.load, "t", path.read_bytes(), path.suffix[1:])


def by_command(path: Path) -> float:
    with Server() as server:
        command = [BINARY, "load", "--url", server.url, "t", str(path)]
        return seconds(lambda: subprocess.run(command, capture_output=True, check=True))


def by_duckdb(path: Path) -> float:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(f"{folder}/t.duckdb") as duck:
        return seconds(duck.execute, f"CREATE TABLE t AS FROM '{path}'; CHECKPOINT")


def run(corpus: Corpus, size: int) -> None:
    print("| Table | Format | HTTP | `marginalia load` | DuckDB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as duck:
        Path(folder, "tokens.csv").write_bytes(corpus.tokens(size))
        duck.execute(f"CREATE TABLE tokens AS FROM '{folder}/tokens.csv'")
        duck.execute(f"CREATE TABLE numbers AS {NUMBERS}", [size])
        for table in ("tokens", "numbers"):
            for form in ("csv", "jsonl", "parquet"):
                path = Path(folder, f"t.{form}")
                duck.execute(f"COPY {table} TO '{path}'")
                # In a virtual machine, the first run after another program's can be slow, so they take no turns.
                runs = [[load(path) for _ in range(RUNS)] for load in (by_http, by_command, by_duckdb)]
                medians = " | ".join(f"{statistics.median(times):.2f} s" for times in runs)
                print(f"| {table} | {form} | {medians} |", flush=True)
