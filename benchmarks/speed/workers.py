"""The trained `named_entities` with one worker and with two, each pinned to a core of its own."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..entities import corpora, model
from ..server import BINARY, Server, cpu_seconds, seconds
from .corpus import Corpus

QUERIES = ["Q1", "Q2", "Q3", "Q4"]


@contextmanager
def worker(core: int) -> Iterator[tuple[int, str]]:
    """Its process id and its address."""
    command = ["taskset", "--cpu-list", str(core), BINARY, "worker", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.pid, next(iter(process.stdout or [])).split()[-1]
        finally:
            process.kill()


def measure(train: corpora.Corpus, corpus: Corpus, tokens: bytes, cores: list[int]) -> tuple[float, list[object]]:
    """Prints each step. Gives the time from the file to the first answers, and all the answers."""
    queries, answers = corpus.queries(), list[object]()
    with ExitStack() as running:
        workers = dict(running.enter_context(worker(core)) for core in cores)
        server = running.enter_context(Server("--workers", ",".join(workers.values())))
        model.fit(server, train, True, "likelihood")
        server.sql("ALTER TABLE token ADD COLUMN capital BOOLEAN")

        def ask(*names: str) -> None:
            for name in names:
                answer = server.sql(queries[name], time_budget=3600)
                answers.append((answer["converged"], answer["rows"]))

        def totals() -> list[float]:
            traffic = dict(re.findall(r"worker_(\w+)_bytes_total (\d+)", server.request("/metrics").decode()))
            mebibytes = [int(traffic[way]) / 2**20 for way in ("sent", "received")]
            return [server.cpu_seconds(), sum(map(cpu_seconds, workers)), *mebibytes]

        def step(name: str, work: Callable[[], object]) -> float:
            before, wall = totals(), seconds(work)
            spent = " | ".join(f"{now - then:,.2f}" for now, then in zip(totals(), before, strict=True))
            print(f"| {len(cores)} | {name} | {wall:.2f} s | {spent} |", flush=True)
            return wall

        total = step("Load", partial(server.load, "token", tokens)) + step("First answers", partial(ask, *QUERIES))
        for name in QUERIES:
            step(f"{name} again", partial(ask, name))
        step("The first mean", partial(server.sql, queries["Q2"].replace("count(*)", "expected(count(*))")))
    return total, answers


def run(folder: Path, corpus: Corpus, size: int) -> None:
    train, tokens = corpora.SETS["re-docred"](folder)[0], corpus.tokens(size)
    cores = sorted(os.sched_getaffinity(0))
    print("| Workers | Step | Time | Server's CPU s | Workers' CPU s | MiB sent | MiB received |\n" + "|---" * 7 + "|")
    (one, by_one), (two, by_two) = (measure(train, corpus, tokens, cores[:count]) for count in (1, 2))
    print(f"\nTwo take {two / one:.2f} of the time of one. Their answers are the same: {by_one == by_two}")
