"""Prints how well the model relations, and k-means, recover the true relations: the mean over some seeds."""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score, v_measure_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize

from ..server import Server
from . import model
from .corpora import SETS

ENCODERS = ["distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2", "pcnn"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with a folder for each set")
parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
parser.add_argument("--encoders", nargs="+", default=ENCODERS)
parser.add_argument("--variants", nargs="+", default=["", "negatives = 0"], help="options of TRAIN MODEL")
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--pairs", type=int, help="of a larger set, take a sample of this many")
arguments = parser.parse_args()
SEEDS = range(arguments.seeds)


def b_cubed(truth: list[str], found: Sequence[int]) -> float:
    counts = contingency_matrix(truth, found)
    precision, recall = ((counts**2 / counts.sum(axis, keepdims=True)).sum() / len(truth) for axis in (0, 1))
    return float(2 * precision * recall / (precision + recall))


def report(method: str, truth: list[str], runs: list[Sequence[int]], remark: str = "") -> None:
    cubed, v, ari = ([score(truth, run) for run in runs] for score in (b_cubed, v_measure_score, adjusted_rand_score))
    figures = (
        runs and f"{np.mean(cubed):.3f} | {min(cubed):.3f} to {max(cubed):.3f} | {np.mean(v):.3f} | {np.mean(ari):.3f}"
    )
    print(f"| {method} | {figures or '| | |'} | {remark} |", flush=True)


def k_means(vectors: np.ndarray, clusters: int) -> list[Sequence[int]]:
    return [KMeans(clusters, random_state=seed).fit_predict(normalize(vectors)) for seed in SEEDS]


def train(server: Server, method: str, truth: list[str], variant: str) -> None:
    runs: list[Sequence[int]] = []
    confidence, seconds, remarks = [], [], []
    for seed in SEEDS:
        try:
            seconds.append(model.spent(server, f"TRAIN MODEL m WITH ({variant}{variant and ', '}seed = {seed})"))
        except RuntimeError as error:
            if "collapsed" not in str(error):
                raise
            remarks.append(f"seed {seed}: {'flat' if 'are flat' in str(error) else 'all the same'}")
            continue
        best, probabilities = zip(*model.predictions(server), strict=True)
        runs.append(best)
        confidence.append(np.mean(probabilities))
    if runs:
        remarks.append(f"{np.mean(confidence):.2f} sure, {np.mean(seconds):.1f} CPU s")
    report(method, truth, runs, "; ".join(remarks))


for name in arguments.sets:
    pairs = SETS[name](arguments.data)
    if arguments.pairs and arguments.pairs < len(pairs):
        pairs = random.Random(0).sample(pairs, arguments.pairs)
    truth = [pair.truth for pair in pairs]
    relations = len(set(truth))
    print(f"\n| {name}, {len(pairs)} pairs | B³ F1 | Range | V-measure | ARI | |\n|---|---|---|---|---|---|")
    blanked = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(" ".join(pair[2:5]) for pair in pairs)
    report("k-means on TF-IDF", truth, k_means(blanked, relations))
    for encoder in arguments.encoders:
        with Server() as server:
            seconds = model.create(server, pairs, relations, encoder)
            if encoder != "pcnn":
                runs = k_means(model.vectors(server), relations)
                report(f"k-means on {encoder}", truth, runs, f"encoded in {seconds:.0f} CPU s")
            for variant in arguments.variants:
                train(server, f"{encoder} {variant}", truth, variant)
