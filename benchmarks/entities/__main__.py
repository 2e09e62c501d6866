"""Trains named_entities and CRFsuite on the same corpora, and prints their F1, calibration and training time."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import baseline, model
from .corpora import SETS, Corpus
from .scoring import Tagging, calibration_error, f1

TAGGERS: dict[str, Callable[[Corpus, Corpus], Tagging]] = {
    "crfsuite": baseline.tag,
    "default": partial(model.tag, skip_edges=True, method="likelihood"),
    "chain": partial(model.tag, skip_edges=False, method="likelihood"),
    "samplerank": partial(model.tag, skip_edges=True, method="samplerank"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with a folder for each set")
parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
parser.add_argument("--taggers", nargs="+", choices=TAGGERS, default=TAGGERS)
arguments = parser.parse_args()

print("| Set | Tagger | F1 | Calibration error, % | Training, s | CPU, s |\n|---|---|---|---|---|---|")
for name in arguments.sets:
    train, test = SETS[name](arguments.data / name)
    for tagger in arguments.taggers:
        tagging = TAGGERS[tagger](train, test)
        figures = f1(test, tagging), calibration_error(test, tagging), tagging.wall_seconds, tagging.cpu_seconds
        print(f"| {name} | {tagger} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)
