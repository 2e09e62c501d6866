"""Intervals for a total by `ppi-python`, from the same sample."""

import numpy as np
from ppi_py import classical_mean_ci, ppi_mean_ci

from .questions import LEVELS


def total(truth: np.ndarray, guess: np.ndarray | None, is_sampled: np.ndarray) -> np.ndarray:
    """By PPI++ if each unit has a guess, and else from the labels alone. The sampled units' own sum is known."""
    labels, others = truth[is_sampled].astype(float), int((~is_sampled).sum())
    if len(labels) < 2:
        return np.array([[0, truth.max() * len(truth)]] * len(LEVELS))

    def mean(level: float) -> tuple[float, float]:
        if guess is None:
            return classical_mean_ci(labels, alpha=1 - level)
        return ppi_mean_ci(labels, guess[is_sampled], guess[~is_sampled], alpha=1 - level)

    means = np.array([np.ravel(mean(level)) for level in LEVELS])
    # The others' mean is in doubt for their own scatter too, which gives the finite population's factor.
    centres = means.mean(axis=1, keepdims=True)
    return np.array(len(truth) * (centres + (means - centres) * (others / len(truth)) ** 0.5))
