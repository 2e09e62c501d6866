"""Finds duplicates without labels beside Splink, at two sizes too, and matches citations with each kind of model."""

import argparse
from pathlib import Path
from statistics import mean

from . import baseline, citations, model
from .records import SETS, Records, generated_people

PARTS = ["duplicates", "scale", "citations"]


def compare(sets: dict[str, Records]) -> None:
    print("| Set | Rows | Pairs | F1 | Splink's F1 | Time, s | Splink's, s | Converged |\n" + "|---" * 8 + "|")
    for name, records in sets.items():
        (f1, time, pairs, converged), (their_f1, their_time) = model.resolve(records), baseline.resolve(records)
        figures = f"{f1:.3f} | {their_f1:.3f} | {time:.1f} | {their_time:.1f}"
        print(f"| {name} | {len(records.rows):,} | {pairs:,} | {figures} | {converged} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with a folder for each set")
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--seeds", type=int, default=3)
arguments = parser.parse_args()

if "duplicates" in arguments.parts:
    compare({name: read(arguments.data / name) for name, read in SETS.items()})
if "scale" in arguments.parts:
    compare({f"{count:,} people": generated_people(count) for count in (100_000, 1_000_000)})
if "citations" in arguments.parts:
    cora = citations.read(arguments.data / "cora-ref")
    print("| Model | F1 | F1 by fold | Fields right | Training, s | Answer, s |\n" + "|---" * 6 + "|")
    for joint in ["none", "semi", "full"]:
        folds = [citations.match(*cora, fold, joint, arguments.seeds) for fold in range(len(citations.FOLDS))]
        f1, fields, training, answer = map(mean, zip(*folds, strict=True))
        by_fold = ", ".join(f"{fold[0]:.3f}" for fold in folds)
        print(f"| {joint} | {f1:.4f} | {by_fold} | {fields:.4f} | {training:.1f} | {answer:.1f} |", flush=True)
