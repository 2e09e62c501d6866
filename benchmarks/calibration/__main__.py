"""How often intervals hold the counts that people labelled, beside PPI++ and the best guess."""

import argparse
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from ..entities.corpora import SETS
from . import classifier, names, review
from .questions import LEVELS, Record

PARTS = ["classifier", "trained", "shifted", "pretrained", "review"]


def plot(records: list[Record], path: Path) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
    for axis, question in zip(axes, ["total", "group"], strict=True):
        axis.plot([0.5, 1], [0.5, 1], color="0.7", linestyle=":", label="as promised")
        for method in ["ours", "PPI++", "best guess"]:
            coverage = [it.coverage(question, method) for it in records if (question, method) in it.held]
            axis.plot(LEVELS, np.mean(coverage, axis=0), marker="o", label=method.replace("ours", "Marginalia"))
        axis.set(title=f"{question.capitalize()}s", xlabel="Level of the interval")
    axes[0].set_ylabel("Share that held the true count")
    axes[0].legend(frameon=False, loc="center right")
    figure.savefig(path, dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with a folder for each set")
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument(
    "--repeats", type=int, default=40, help="samples of documents; there are five times as many of rows"
)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--tagger", default="dslim/distilbert-NER")
parser.add_argument("--plot", type=Path, help="where to draw the classifiers' coverage")
arguments = parser.parse_args()
rng, repeats = random.Random(arguments.seed), arguments.repeats
docred, wikigold, ewt = (SETS[name](arguments.data / name) for name in ["re-docred", "wikigold", "uner-en-ewt"])

print("| Data | Answer | Method | Held at 90% | At 99% | Our width over this |\n|---|---|---|---|---|---|")
if "classifier" in arguments.parts:
    paths = sorted((arguments.data / "classified").glob("*.csv.gz"))
    records = [classifier.run(path.with_suffix(""), 5 * repeats, rng) for path in paths]
    for record in records:
        record.report()
    if arguments.plot:
        plot(records, arguments.plot)
if "trained" in arguments.parts:
    names.run("Re-DocRED, trained", docred[0] + docred[1], [], repeats, rng).report()
if "shifted" in arguments.parts:
    names.run("WikiGold to Re-DocRED", docred[1], wikigold[0] + wikigold[1], repeats, rng).report()
    names.run("WikiGold to EWT", ewt[0] + ewt[1], wikigold[0] + wikigold[1], repeats, rng).report()
if "pretrained" in arguments.parts:
    for name, texts in [("Re-DocRED", docred[1][:100]), ("WikiGold", wikigold[1]), ("EWT", ewt[1])]:
        names.pretrained(f"{name}, no label", texts, arguments.tagger).report()
if "review" in arguments.parts:
    errors = review.cuts(docred[1], docred[0])
    print("\nThe mean error of a document's count of people, with labels chosen by:")
    print(", ".join(f"{name} {error:.3f}" for name, error in errors.items()))
