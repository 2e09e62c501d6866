"""Times the release binary. Needs `pip install duckdb matplotlib`, and `psql`.

    python3 -m benchmarks.speed [queries] [loads] [writes] [wide] [paper] [accuracy] [trained] [workers]
        [--text FOLDER] [--tokens N]

With no name it runs them all. Without a folder of .txt or .txt.gz files it generates its text.
The last three run only with --re-docred, the folder of that set. `trained` gives --memory-mib to its large server.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import loads, paper, queries, trained, wide, workers, writes
from .corpus import Corpus

BENCHMARKS: dict[str, Callable[[Corpus, int], None]] = {
    "queries": queries.run,
    "loads": loads.run,
    "writes": writes.run,
    "wide": wide.run,
    "paper": paper.run,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("names", nargs="*")
parser.add_argument("--text", type=Path)
parser.add_argument("--tokens", type=int, default=10_000_000)
parser.add_argument("--re-docred", type=Path)
parser.add_argument("--memory-mib")
arguments = parser.parse_args()
if arguments.re_docred:
    options = ["--memory-mib", arguments.memory_mib] if arguments.memory_mib else []
    BENCHMARKS["accuracy"] = partial(trained.run_accuracy, arguments.re_docred)
    BENCHMARKS["trained"] = partial(trained.run, arguments.re_docred, options)
    BENCHMARKS["workers"] = partial(workers.run, arguments.re_docred)
if unknown := set(arguments.names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark, or it lacks its folder: {', '.join(unknown)}")
corpus = Corpus(arguments.text)
for name in arguments.names or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    BENCHMARKS[name](corpus, arguments.tokens)
