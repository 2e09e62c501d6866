"""The experiments of Wick, McCallum and Miklau (VLDB 2010), plotted to `paper.png` in the current folder."""

import itertools
from collections.abc import Iterator

import matplotlib.pyplot as pyplot

from ..server import Server
from .corpus import Corpus

Settings = dict[str, float | str]
Marginals = dict[tuple[object, ...], float]

THINNED: Settings = {"proposal": "metropolis", "thinning": 20, "burn_in": 0, "chains": 1}
ALGORITHMS: dict[str, Settings] = {
    "a query on every step": THINNED | {"thinning": 1, "evaluation": "naive"},
    "with thinning": THINNED | {"evaluation": "naive"},
    "with view maintenance": THINNED,
    "default": {},
}
LONGEST_RUN_SECONDS = 2
SEEDS = itertools.count(1)


def ask(server: Server, query: str, settings: Settings) -> tuple[float, Marginals]:
    reply = server.sql(query, seed=next(SEEDS), **settings)
    return reply["elapsed_ms"] / 1e3, {tuple(row[:-2]): row[-2] for row in reply["rows"]}


def error(estimate: Marginals, truth: Marginals) -> float:
    """Squared, as a share of what one exact world has on average."""
    squared = sum((estimate.get(row, 0) - truth.get(row, 0)) ** 2 for row in estimate.keys() | truth.keys())
    return squared / sum(p * (1 - p) for p in truth.values())


def curve(server: Server, query: str, settings: Settings, truth: Marginals) -> Iterator[tuple[float, float]]:
    for doublings in range(5):
        time, estimate = ask(server, query, settings | {"worlds": 1024 << doublings})
        yield time, error(estimate, truth)
        if time > LONGEST_RUN_SECONDS:
            return


def run(corpus: Corpus, _: int) -> None:
    figure, plots = pyplot.subplots(2, 3, figsize=(12, 7), layout="constrained")
    queries = corpus.queries()
    with Server() as server:
        corpus.set_up(server, corpus.tokens(2000, 200))
        truths = {name: ask(server, queries[name], {"worlds": 1 << 18})[1] for name in ("Q1", "Q2", "Q3")}
        for plot, (name, truth) in zip(plots[0], truths.items(), strict=True):
            for algorithm, settings in ALGORITHMS.items():
                plot.loglog(
                    *zip(*curve(server, queries[name], settings, truth), strict=True), marker="o", label=algorithm
                )
            plot.set(title=f"{name}, 2,000 tokens", xlabel="seconds", ylabel="squared error (one world = 1)")
        chains = [1, 2, 4, 8, 16]
        runs = [
            [
                ask(server, queries["Q1"], THINNED | {"thinning": 10, "burn_in": 20_000, "chains": count, "worlds": 1})[
                    1
                ]
                for _ in range(4)
            ]
            for count in chains
        ]
        plots[1][1].loglog(
            chains,
            [sum(error(estimate, truths["Q1"]) for estimate in estimates) / 4 for estimates in runs],
            marker="o",
            color="gray",
        )
        plots[1][1].set(title="Q1, Metropolis-Hastings, 1,024 worlds", xlabel="chains", ylabel="squared error")

    halving: dict[str, list[tuple[int, float]]] = {algorithm: [] for algorithm in ALGORITHMS}
    for size in (500, 2000, 8000, 32_000):
        with Server() as server:
            corpus.set_up(server, corpus.tokens(size, 200))
            truth = ask(server, queries["Q1"], {"worlds": 1 << 14})[1]
            for algorithm, settings in ALGORITHMS.items():
                reached = (time for time, left in curve(server, queries["Q1"], settings, truth) if left <= 0.5)
                halving[algorithm].extend((size, time) for time in itertools.islice(reached, 1))
    for algorithm, points in halving.items():
        plots[1][0].loglog([size for size, _ in points], [time for _, time in points], marker="o", label=algorithm)
        print(
            f"{algorithm}: "
            + (", ".join(f"{time:.3f} s at {size:,}" for size, time in points) or "never halved the error")
        )
    plots[1][0].set(title="Q1, time to halve one world's error", xlabel="tokens", ylabel="seconds")
    plots[1][2].axis("off")
    plots[1][2].legend(*plots[0][0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.savefig("paper.png", dpi=80)
