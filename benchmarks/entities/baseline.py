"""CRFsuite, by L-BFGS with c2 = 0.1: the word, its affixes, and lower-cased words and shapes in a window of five."""

import itertools
import tempfile
import time

import pycrfsuite  # type: ignore[import-untyped]

from .corpora import Corpus, Sentence
from .scoring import Tagging


def shape(word: str) -> str:
    classes = ("A" if it.isupper() else "a" if it.islower() else "0" if it.isdigit() else it for it in word)
    return "".join(kind for kind, _ in itertools.groupby(classes))


def features(sentence: Sentence) -> list[list[str]]:
    words = [word for word, _ in sentence]
    padded = [("", "")] * 2 + [(word.lower(), shape(word)) for word in words] + [("", "")] * 2
    return [
        ["bias", f"word={word}"]
        + [affix for n in range(1, 5) for affix in (f"prefix{n}={word[:n]}", f"suffix{n}={word[-n:]}")]
        + [it for n in range(5) for it in (f"lower{n}={padded[at + n][0]}", f"shape{n}={padded[at + n][1]}")]
        for at, word in enumerate(words)
    ]


def tag(train: Corpus, test: Corpus) -> Tagging:
    """The times leave out the making of features, which is Python's work."""
    trainer, tagger = pycrfsuite.Trainer("lbfgs", {"c2": 0.1}, verbose=False), pycrfsuite.Tagger()
    for sentence in itertools.chain.from_iterable(train):
        trainer.append(features(sentence), [tag for _, tag in sentence])
    with tempfile.NamedTemporaryFile() as model:
        wall, cpu = time.monotonic(), time.process_time()
        trainer.train(model.name)
        tagging = Tagging(time.monotonic() - wall, time.process_time() - cpu, [], [])
        tagger.open(model.name)
    labels = tagger.labels()
    for sentence in itertools.chain.from_iterable(test):
        tagging.sequence += tagger.tag(features(sentence))
        for at in range(len(sentence)):
            probability, best = max((tagger.marginal(label, at), label) for label in labels)
            tagging.marginals.append((best, probability))
    return tagging
