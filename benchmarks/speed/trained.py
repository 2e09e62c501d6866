"""`named_entities`, trained on Re-DocRED: accuracy per second on its test part, and time and memory on any text."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

from ..entities import corpora, model
from ..server import Server, seconds
from .corpus import Corpus
from .queries import compare, duckdb_load

Marginals = dict[tuple[int, str], float]

# A file must fit in memory while it is read.
FILE_TOKENS = 10_000_000
# Naming a number of chains asks for worlds even where the probabilities could be computed.
# A fixed thinning keeps Gibbs from drawing a poor batch again, which would count against it.
SAMPLERS: dict[str, dict[str, float | str]] = {
    "Single-site Gibbs": {"proposal": "gibbs", "worlds": 1024, "thinning": 256, "time_budget": 600},
    "Ours": {"chains": 16, "worlds": 4096, "time_budget": 600},
}


def marginals(server: Server, **settings: float | str) -> Marginals:
    rows = server.sql("SELECT tok_id, label, probability FROM token", **settings)["rows"]
    return {(token, label): probability for token, label, probability in rows}


def effective_worlds(estimate: Marginals, truth: Marginals) -> float:
    """How many independent worlds would give the same squared error."""
    error = sum((estimate.get(cell, 0) - truth.get(cell, 0)) ** 2 for cell in estimate.keys() | truth.keys())
    return sum(probability * (1 - probability) for probability in truth.values()) / error


def accuracy(train: corpora.Corpus, test: corpora.Corpus) -> None:
    print("| Model | Sampler | Effective worlds | CPU s | Per second |\n|---|---|---|---|---|")
    for name, skip_edges in {"Linear chain": False, "Skip chain": True}.items():
        with Server() as server:
            model.fit(server, train, skip_edges, "likelihood")
            model.load(server, test)
            # This is exact for the linear chain. For the other, its own error counts against both samplers.
            truth = marginals(server, worlds=32768, time_budget=600)
            for sampler, settings in SAMPLERS.items():
                before = server.cpu_seconds()
                worlds = effective_worlds(marginals(server, seed=int(time.time()), **settings), truth)
                cpu = server.cpu_seconds() - before
                print(f"| {name} | {sampler} | {worlds:,.1f} | {cpu:.2f} | {worlds / cpu:,.2f} |", flush=True)


def scale(train: corpora.Corpus, corpus: Corpus, size: int, options: list[str]) -> None:
    files = [corpus.tokens(min(FILE_TOKENS, size - first), first=first) for first in range(0, size, FILE_TOKENS)]
    queries, peer = corpus.queries(), sum(duckdb_load(duckdb.connect(), file) for file in files)
    print(f"\n{size:,} tokens, which DuckDB loads in {peer:.2f} s. {' '.join(options)}\n")
    print("| Step | Time | Over DuckDB's load | CPU s | Peak since the start |\n|---|---|---|---|---|")
    with Server(*options) as server:

        def load() -> None:
            for file in files:
                server.load("token", file)

        def converge(*asked: str) -> None:
            if not all(server.sql(query, time_budget=3600)["converged"] for query in asked):
                print("The next has not converged.")

        model.fit(server, train, True, "likelihood")
        server.sql("ALTER TABLE token ADD COLUMN capital BOOLEAN")
        steps: dict[str, Callable[[], object]] = {
            "Load, derive the context and ground": load,
            "The first converged answer, Q2": partial(converge, queries["Q2"]),
            "Then Q1 to Q4": partial(converge, *queries.values()),
            "Kill, and start again": lambda: [step() for step in (server.stop, server.start)],
            "Then Q2 for one document": partial(converge, queries["Q2"] + " AND doc_id = 7"),
            "Then Q2 for all": partial(converge, queries["Q2"]),
        }
        for name, step in steps.items():
            process, before, wall = server.process, server.cpu_seconds(), seconds(step)
            cpu = server.cpu_seconds() - (before if server.process is process else 0)
            print(
                f"| {name} | {wall:.2f} s | {wall / peer:.1f} | {cpu:.1f} | {server.peak_gib():.2f} GiB |", flush=True
            )
        if len(files) == 1:
            print()
            compare(server, corpus)


def run_accuracy(folder: Path, *_: object) -> None:
    accuracy(*corpora.SETS["re-docred"](folder))


def run(folder: Path, options: list[str], corpus: Corpus, size: int) -> None:
    scale(corpora.SETS["re-docred"](folder)[0], corpus, size, options)
