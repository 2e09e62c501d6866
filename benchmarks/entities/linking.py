"""Which names are one entity, beside a rule. The true tags are evidence, so only the matching is judged."""

import argparse
import csv
import gzip
from collections import Counter, defaultdict
from collections.abc import Hashable
from pathlib import Path

from ..server import Server
from ..speed.corpus import as_csv

# A token's doc_id, sent_id, string, tag and entity.
Token = list[str]


def b_cubed(truth: list[str], guess: list[Hashable]) -> float:
    both, true, guessed = Counter(zip(truth, guess, strict=True)), Counter(truth), Counter(guess)
    precision = sum(count**2 / guessed[found] for (_, found), count in both.items()) / len(truth)
    recall = sum(count**2 / true[entity] for (entity, _), count in both.items()) / len(truth)
    return 2 * precision * recall / (precision + recall)


def by_rule(tokens: list[Token]) -> list[Hashable]:
    """A person or a body is the longest name in its document that holds all its words. A place is as it is written."""
    names: list[tuple[str, str, list[str]]] = []
    for document, _, string, tag, _ in tokens:
        if tag[0] == "B":
            names.append((document, tag[2:], []))
        if tag != "O":
            names[-1][2].append(string.lower())
    nearby = defaultdict(list)
    for document, kind, words in names:
        nearby[document, kind].append(words)

    def fullest(document: str, kind: str, words: list[str]) -> Hashable:
        others = [words] if kind == "LOC" else [other for other in nearby[document, kind] if {*words} <= {*other}]
        return kind, *max(others, key=lambda other: (len("".join(other)), other))

    return [fullest(*name) for name in names]


def by_model(tokens: list[Token]) -> list[Hashable]:
    labels = ", ".join(map(repr, sorted({token[3] for token in tokens})))
    rows = ((key, *token[:4]) for key, token in enumerate(tokens))
    with Server() as server:
        server.sql(f"""CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT,
            label TEXT UNCERTAIN ({labels}))""")
        server.load("token", as_csv("tok_id,doc_id,sent_id,string,label", rows))
        server.sql("CREATE MODEL who ON token (label) USING entities")
        found = server.sql("SELECT first_tok, kind, name, probability FROM who ORDER BY probability")["rows"]
    likeliest = {key: (kind, name) for key, kind, name, _ in found}
    return [likeliest.get(key, key) for key, token in enumerate(tokens) if token[3][0] == "B"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a gzipped CSV for each set")
    print("| Set | Names | `entities` | The rule |\n|---|---|---|---|")
    for path in sorted(parser.parse_args().data.glob("*.csv.gz")):
        _, *tokens = csv.reader(gzip.decompress(path.read_bytes()).decode().splitlines())
        truth = [token[4] for token in tokens if token[3][0] == "B"]
        scores = " | ".join(f"{b_cubed(truth, match(tokens)):.3f}" for match in (by_model, by_rule))
        print(f"| {path.name} | {len(truth):,} | {scores} |")
