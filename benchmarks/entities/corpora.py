"""Public corpora of named entities, as documents of sentences of (word, tag in BIO)."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path

Sentence = list[tuple[str, str]]
Corpus = list[list[Sentence]]


def text(path: Path) -> str:
    """Reads the file, or its gzipped form."""
    if path.exists():
        return path.read_text(encoding="utf-8")
    return gzip.decompress(path.with_name(path.name + ".gz").read_bytes()).decode()


def docred(path: Path) -> Corpus:
    """Of overlapping mentions, the longest is kept."""
    corpus = []
    for document in json.loads(text(path)):
        tags = [["O"] * len(words) for words in document["sents"]]
        mentions = [mention for entity in document["vertexSet"] for mention in entity]
        for mention in sorted(mentions, key=lambda mention: mention["pos"][0] - mention["pos"][1]):
            (start, stop), own, kind = mention["pos"], tags[mention["sent_id"]], mention["type"]
            if set(own[start:stop]) == {"O"}:
                own[start:stop] = [f"B-{kind}"] + [f"I-{kind}"] * (stop - start - 1)
        corpus.append([list(zip(*pair, strict=True)) for pair in zip(document["sents"], tags, strict=True)])
    return corpus


def columns(path: Path, word: int = 0, separator: str = "\t") -> Corpus:
    """A token on each line, with its tag in the next column. Without markers, each sentence is a document."""
    content, markers = text(path), ("-DOCSTART-", "# newdoc")
    has_documents = any(marker in content for marker in markers)
    corpus: Corpus = [[[]]]
    for line in content.split("\n"):
        fields = line.rstrip("\r").split(separator)
        if line.startswith(markers) or not (line.strip() or has_documents):
            corpus.append([[]])
        elif not line.strip():
            corpus[-1].append([])
        elif len(fields) > word + 1 and not line.startswith("# "):
            sentence, tag = corpus[-1][-1], fields[word + 1]
            if tag.startswith("I-") and (not sentence or sentence[-1][1][2:] != tag[2:]):
                tag = "B" + tag[1:]
            sentence.append((fields[word], tag))
    return [[sentence for sentence in document if sentence] for document in corpus if any(document)]


def split(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Every third document is for the test."""
    return [document for number, document in enumerate(corpus) if number % 3 < 2], corpus[2::3]


# From a set's folder to its documents for training and for the test.
SETS: dict[str, Callable[[Path], tuple[Corpus, Corpus]]] = {
    "re-docred": lambda at: (docred(at / "dev_revised.json"), docred(at / "test_revised.json")),
    "turku-ner-fi": lambda at: (columns(at / "train.tsv"), columns(at / "test.tsv")),
    "uner-en-ewt": lambda at: (columns(at / "en_ewt-ud-dev.iob2", 1), columns(at / "en_ewt-ud-test.iob2", 1)),
    "uner-de-pud": lambda at: split(columns(at / "de_pud-ud-test.iob2", 1)),
    "wikigold": lambda at: split(columns(at / "wikigold.conll.txt", separator=" ")),
    "wnut17": lambda at: (columns(at / "wnut17train.conll"), columns(at / "emerging.test.annotated")),
}
