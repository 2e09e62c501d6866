"""Tags the same sentences in the server and with `transformers` in 32-bit floats, and compares time and labels."""

import argparse
import itertools
import time
from pathlib import Path

import torch
import transformers

from ..server import Server
from . import model
from .corpora import SETS, Corpus

BATCH_SENTENCES = 16

# For each token, the probability of each tag.
Scores = list[dict[str, float]]


def ours(corpus: Corpus, tagger: str) -> tuple[float, Scores]:
    """The CPU seconds cover storing the scores, but not loading the network, which an empty table has done."""
    create = f"CREATE MODEL tags ON token (label) USING tagger WITH (pretrained = '{tagger}')"
    with Server() as server:
        server.sql(f"CREATE TABLE token ({model.COLUMNS}); {create}; DROP MODEL tags")
        model.load(server, corpus)
        before = server.cpu_seconds()
        server.sql(create)
        seconds = server.cpu_seconds() - before
        rows = server.sql("SELECT tok_id, value, probability FROM tags ORDER BY tok_id")["rows"]
    tokens = itertools.groupby(rows, lambda row: row[0])
    return seconds, [{tag: probability for _, tag, probability in own} for _, own in tokens]


def theirs(corpus: Corpus, tagger: str) -> tuple[float, Scores]:
    """At its cheapest: on one thread, in batches of sentences of like length."""
    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tagger, add_prefix_space=True)
    network = transformers.AutoModelForTokenClassification.from_pretrained(tagger, dtype=torch.float32)
    tags = [network.config.id2label[number] for number in range(network.config.num_labels)]
    sentences = [[word for word, _ in sentence] for document in corpus for sentence in document]
    lengths = [len(pieces) for pieces in tokenizer(sentences, is_split_into_words=True).input_ids]
    order = sorted(range(len(sentences)), key=lengths.__getitem__)
    scores: list[Scores] = [[] for _ in sentences]
    before = time.process_time()
    for start in range(0, len(order), BATCH_SENTENCES):
        batch = order[start : start + BATCH_SENTENCES]
        words = [sentences[number] for number in batch]
        inputs = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        with torch.inference_mode():
            outputs = network(**inputs).logits.softmax(-1).tolist()
        for row, number in enumerate(batch):
            # A word of control characters has no piece, and so no scores.
            spans = (inputs.word_to_tokens(row, word) for word in range(len(words[row])))
            scores[number] = [dict(zip(tags, outputs[row][it.start], strict=True)) if it else {} for it in spans]
    return time.process_time() - before, list(itertools.chain.from_iterable(scores))


def compare(found: Scores, expected: Scores) -> tuple[float, float]:
    """The percentage of tokens with the same best tag, and the mean change in that tag's probability."""
    same, changes = 0, []
    for own, other in zip(found, expected, strict=True):
        if other:
            best = max(other, key=other.__getitem__)
            same += own[best] == max(own.values())
            changes.append(abs(own[best] - other[best]))
    return 100 * same / len(changes), sum(changes) / len(changes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a folder for each set")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["wikigold", "uner-en-ewt"])
    parser.add_argument("--taggers", nargs="+", default=["dslim/distilbert-NER", "dslim/bert-base-NER"])
    arguments = parser.parse_args()

    print("| Tagger | Set | Tokens | CPU, s | `transformers`, s | Ratio | Same best label, % | Mean change |")
    print("|---" * 8 + "|")
    for tagger, name in itertools.product(arguments.taggers, arguments.sets):
        _, test = SETS[name](arguments.data / name)
        (seconds, found), (other_seconds, expected) = ours(test, tagger), theirs(test, tagger)
        same, change = compare(found, expected)
        figures = f"{seconds:.1f} | {other_seconds:.1f} | {seconds / other_seconds:.2f} | {same:.2f} | {change:.4f}"
        print(f"| `{tagger}` | {name} | {len(found):,} | {figures} |", flush=True)
