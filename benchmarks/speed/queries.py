"""Queries over all worlds, beside DuckDB over one."""

import json
import statistics
import tempfile

import duckdb

from ..server import Server, seconds
from .corpus import Corpus

OPERATORS = {
    "anti join": """SELECT DISTINCT sent_id FROM token a WHERE label = 'B-PER' AND doc_id < 100
        AND NOT EXISTS (SELECT 1 FROM token b WHERE b.sent_id = a.sent_id AND b.label = 'B-ORG')""",
    "except": "SELECT string FROM token WHERE label = 'B-PER' EXCEPT SELECT string FROM token WHERE label = 'B-ORG'",
    "count distinct": "SELECT count(DISTINCT string) FROM token WHERE label = 'B-PER'",
    "sum by group": "SELECT doc_id, sum(length(string)) FROM token WHERE label = 'B-PER' GROUP BY doc_id",
    "min by group": "SELECT doc_id, min(string) FROM token WHERE label = 'B-PER' GROUP BY doc_id",
}


def duckdb_load(duck: duckdb.DuckDBPyConnection, rows: bytes) -> float:
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        file.write(rows)
        file.flush()
        create = f"CREATE TABLE token AS FROM read_csv('{file.name}', quote = '\"', escape = '\"')"
        return seconds(duck.execute, create)


def compare(server: Server, corpus: Corpus) -> float:
    """Gives the time in which DuckDB loaded its world."""
    export = b"SELECT * FROM current_world('token')"
    duck = duckdb.connect()
    load = duckdb_load(duck, server.request("/sql", export, {"Content-Type": "text/plain", "Accept": "text/csv"}))
    print("| Query | All worlds | DuckDB, one world | Ratio | Converged |\n|---|---|---|---|---|")
    for name, query in (corpus.queries() | OPERATORS).items():
        # A new constant in each run, so that no answer can be remembered.
        runs = [
            f"WITH part AS (SELECT * FROM token WHERE doc_id <> {n}) " + query.replace(" token", " part")
            for n in range(5)
        ]
        ours = statistics.median(seconds(server.raw, sql) for sql in runs)
        theirs = statistics.median(
            seconds(lambda sql=sql: duck.execute(f"SELECT DISTINCT * FROM ({sql})").fetchall()) for sql in runs
        )
        converged = json.loads(server.raw(query))["converged"]
        print(
            f"| {name} | {ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms | {ours / theirs:.1f} | {converged} |", flush=True
        )
    return load


def run(corpus: Corpus, size: int) -> None:
    tokens = corpus.tokens(size)
    with Server() as server:
        ready = seconds(corpus.set_up, server, tokens)
        ready += sum(
            seconds(lambda query=query: server.raw(query, time_budget=1200)) for query in corpus.queries().values()
        )
        peak, load = server.peak_gib(), compare(server, corpus)
        print(f"\n{size:,} tokens: file to first answers {ready:.1f} s, {ready / load:.0f}x DuckDB's load")
        print(f"Peak memory {peak:.2f} GiB")
