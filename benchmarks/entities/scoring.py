"""One measure for both taggers."""

from dataclasses import dataclass

from .corpora import Corpus

BINS = 10


@dataclass
class Tagging:
    """The cost of training, and for each token of the test its tag in the likeliest sequence and its likeliest tag."""

    wall_seconds: float
    cpu_seconds: float
    sequence: list[str]
    marginals: list[tuple[str, float]]


def truth(corpus: Corpus) -> list[tuple[bool, str]]:
    """For each token, whether it begins a sentence, and its tag."""
    return [(at == 0, tag) for document in corpus for sentence in document for at, (_, tag) in enumerate(sentence)]


def names(tokens: list[tuple[bool, str]]) -> set[tuple[int, int, str]]:
    """As in conlleval, an I- tag that continues nothing begins a name."""
    found: list[tuple[int, int, str]] = []
    for at, (is_first, tag) in enumerate(tokens):
        if tag.startswith("I-") and not is_first and found and found[-1][1:] == (at - 1, tag[2:]):
            found[-1] = (found[-1][0], at, tag[2:])
        elif tag != "O":
            found.append((at, at, tag[2:]))
    return set(found)


def f1(test: Corpus, tagging: Tagging) -> float:
    """In percent, of names whose bounds and kind are all right."""
    tokens = truth(test)
    actual = names(tokens)
    predicted = names([(is_first, tag) for (is_first, _), tag in zip(tokens, tagging.sequence, strict=True)])
    return 200 * len(actual & predicted) / (len(actual) + len(predicted))


def calibration_error(test: Corpus, tagging: Tagging) -> float:
    """In percent: the gap between the best tag's probability and its accuracy, over bins of like probability."""
    gaps = [0.0] * BINS
    for (_, tag), (best, probability) in zip(truth(test), tagging.marginals, strict=True):
        gaps[min(int(probability * BINS), BINS - 1)] += probability - (best == tag)
    return 100 * sum(map(abs, gaps)) / len(tagging.marginals)
