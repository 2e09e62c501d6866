"""Times the release binary. Needs `pip install duckdb matplotlib`, and `psql`.

    python3 -m benchmarks.speed [queries] [writes] [wide] [paper] [--text FOLDER] [--tokens N]

With no name it runs them all. Without a folder of .txt or .txt.gz files it generates its text.
"""

import argparse
from pathlib import Path

from . import paper, queries, wide, writes
from .corpus import Corpus

BENCHMARKS = {"queries": queries.run, "writes": writes.run, "wide": wide.run, "paper": paper.run}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("names", nargs="*")
parser.add_argument("--text", type=Path)
parser.add_argument("--tokens", type=int, default=10_000_000)
arguments = parser.parse_args()
if unknown := set(arguments.names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark: {', '.join(unknown)}")
corpus = Corpus(arguments.text)
for name in arguments.names or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    BENCHMARKS[name](corpus, arguments.tokens)
