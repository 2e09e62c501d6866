"""Prints the F1 of named_entities on other documents, before and after it is trained on corrections of each kind."""

import argparse
from pathlib import Path

import psycopg

from ..server import Server
from . import model
from .corpora import SETS, Corpus

DOCUMENTS = 100
CORRECTIONS = 100
# A hundred of WNUT's posts are too few to train on.
OF_DOCUMENTS = [name for name in SETS if name != "wnut17"]
CELLS = "SELECT tok_id FROM token JOIN guess USING (tok_id)"
SHUFFLED = "ORDER BY md5('{seed} ' || tok_id) LIMIT {count}"
# The tokens that a person labels, among those of the table `guess`.
CHOICES = {
    "Review queue": CELLS + " ORDER BY entropy DESC, tok_id LIMIT {count}",
    "Random cells": f"{CELLS} {SHUFFLED}",
    "Only errors": f"{CELLS} WHERE best <> truth {SHUFFLED}",
    "Confirmed people": f"{CELLS} WHERE best = truth AND truth LIKE '%PER' {SHUFFLED}",
    "Whole sentences": f"""{CELLS} WHERE sent_id IN (
        SELECT sent_id FROM token JOIN guess USING (tok_id) GROUP BY sent_id
        ORDER BY md5('{{seed}} ' || sent_id) LIMIT {{count}})""",
}


def prepare(server: Server, train: Corpus, test: Corpus, tagger: str | None) -> None:
    """The documents are for the test, for corrections, and without a tagger for the first training."""
    count = min(DOCUMENTS, len(train) // 2)
    test, corrected, known = test[:DOCUMENTS], train[:count], [] if tagger else train[count : 2 * count]
    kinds = sorted({tag[2:] for document in train for sentence in document for _, tag in sentence} - {""})
    labels = ("O", *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI"))
    server.sql(f"CREATE TABLE token ({model.COLUMNS}, label TEXT UNCERTAIN {labels})")
    model.load(server, test + corrected + known)
    options = f"WITH (pretrained = '{tagger}')" if tagger else ""
    server.sql(f"CREATE MODEL ner ON token (label) USING named_entities {options}")
    if known:
        server.sql(f"TRAIN token SET label = truth WHERE doc_id >= {len(test) + count}")
    server.sql(f"""CREATE TABLE guess AS SELECT tok_id, best, entropy FROM marginals('token', 'label')
        WHERE tok_id IN (SELECT tok_id FROM token WHERE doc_id BETWEEN {len(test)} AND {len(test) + count - 1})""")


def f1_after(server: Server, test: Corpus, statements: list[str]) -> float:
    """In percent. The statements are rolled back."""
    judged = f"doc_id < {len(test[:DOCUMENTS])}"
    with psycopg.connect(server.postgres_url) as connection, connection.transaction(force_rollback=True):
        for statement in statements:
            connection.execute(statement)
        rows = connection.execute(f"SELECT f1 FROM evaluate('token', 'label', 'truth', '{judged}') WHERE kind = 'all'")
        return float(100 * rows.fetchall()[0][0])


def correcting(choice: str, seed: int) -> list[str]:
    chosen = choice.format(seed=seed, count=CORRECTIONS)
    return [f"UPDATE token SET label = truth WHERE tok_id IN ({chosen})", "TRAIN token SET label = observed(label)"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a folder for each set")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=OF_DOCUMENTS)
    parser.add_argument("--tagger", help="a pretrained tagger, in place of a first training")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    print(f"| Set | Before | {' | '.join(CHOICES)} |\n{'|---' * (len(CHOICES) + 2)}|")
    for name in arguments.sets:
        train, test = SETS[name](arguments.data / name)
        with Server() as server:
            prepare(server, train, test, arguments.tagger)
            trials = [[], *(correcting(choice, arguments.seed) for choice in CHOICES.values())]
            print(f"| {name} | {' | '.join(f'{f1_after(server, test, it):.1f}' for it in trials)} |", flush=True)
