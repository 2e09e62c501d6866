"""Finds duplicates without labels beside Splink, at two sizes too, and matches citations with each kind of model."""

import argparse
from pathlib import Path
from statistics import mean

from . import baseline, citations, model
from .records import SETS, Records, febrl, generated_people, pairwise_f1

PARTS = ["duplicates", "scale", "writes", "citations"]
JOINTS = ["none", "semi", "full"]
SIZES = [100_000, 1_000_000]


def compare(sets: dict[str, Records]) -> None:
    print("| Set | Rows | Pairs | F1 | Splink's F1 | Things | Counted | CPU s | Splink's | Converged |")
    print("|---" * 10 + "|")
    for name, records in sets.items():
        ours, (their_f1, their_time) = model.resolve(records), baseline.resolve(records)
        sizes, scores = f"{len(records.rows):,} | {ours.pairs:,}", f"{ours.f1:.3f} | {their_f1:.3f}"
        counts = "{:,} | {:,.0f} ({:,} to {:,})".format(len(set(records.truth)), *ours.count)
        times = f"{ours.cpu_seconds:.1f} | {their_time:.1f}"
        print(f"| {name} | {sizes} | {scores} | {counts} | {times} | {ours.converged} |", flush=True)


def match(folder: Path, joints: list[str], seeds: int, budget: float, parts_marks: bool) -> None:
    papers, words = citations.read(folder, parts_marks)
    folds = range(len(citations.FOLDS))
    truth = [[row["truth"] for row in papers if row["fold"] == fold] for fold in folds]
    print("| Model | F1 by fold | Mean | Fields right | Training, s | Likeliest, s | Counted | Seconds | Converged |")
    print("|---" * 9 + "|")
    for joint in joints:
        by_seed = [[citations.match(papers, words, at, joint, seed, budget) for at in folds] for seed in range(seeds)]
        runs = [run for own in by_seed for run in own]
        by_fold = [mean(pairwise_f1(truth[fold], own[fold].papers) for own in by_seed) for fold in folds]
        fields = (label for run in runs for label in run.fields)
        right = mean(label == row["truth"] for label, row in zip(fields, words * seeds, strict=True))
        scores = f"{', '.join(f'{f1:.3f}' for f1 in by_fold)} | {mean(by_fold):.3f} | {right:.3f}"
        times = " | ".join(f"{mean(run.seconds[step] for run in runs):.1f}" for step in range(2))
        counts = ", ".join("{:.0f} ({} to {})".format(*run.count) for run in runs)
        ends = ", ".join(f"{run.seconds[2]:.0f}" for run in runs), ", ".join(str(run.converged) for run in runs)
        print(f"| `{joint}` | {scores} | {times} | {counts} | {' | '.join(ends)} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with a folder for each set")
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--joint", nargs="+", choices=JOINTS, default=JOINTS)
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--budget", type=float, default=120, help="the seconds that a count of papers may take")
parser.add_argument("--marks", action="store_true", help="make each punctuation mark a token, and add a fourth field")
arguments = parser.parse_args()

if "duplicates" in arguments.parts:
    compare({name: read(arguments.data / name) for name, read in SETS.items()} | {"febrl-2": febrl()})
if "scale" in arguments.parts:
    compare({f"{count:,} people": generated_people(count) for count in SIZES})
if "writes" in arguments.parts:
    for count in SIZES:
        insert, verdict = model.time_writes(generated_people(count))
        print(f"{count:,} people: {1000 * insert:.0f} CPU ms for an insert, {1000 * verdict:.0f} for a verdict")
if "citations" in arguments.parts:
    match(arguments.data / "cora-ref", arguments.joint, arguments.seeds, arguments.budget, arguments.marks)
