"""Counts of names under `named_entities`, after training, after a sample, and with no label at all."""

import random

import numpy as np

from ..entities.corpora import Corpus
from ..entities.model import load
from ..server import Server
from . import baseline
from .questions import Question, Record

KINDS = ("B-PER", "B-ORG", "B-LOC")
TRAINING_SAMPLE, SAMPLE, GROUPS = 200, 30, 10


def questions(documents: int) -> list[Question]:
    """About the first documents of the table."""
    names = f"{{}} WHERE label IN {KINDS} AND doc_id < {documents}"
    pairs = f"""{{}} a JOIN {{}} b USING (sent_id)
        WHERE a.label = 'B-PER' AND b.label IN {KINDS[1:]} AND a.doc_id < {documents} AND b.doc_id < {documents}"""
    return [
        Question("total", "label", "count(*)", names),
        Question("group", f"(doc_id % {GROUPS})::text || label", "count(*)", names),
        Question("document", "doc_id::text || label", "count(*)", names),
        Question("join", "b.label", "count(*)", pairs),
        Question("count(DISTINCT)", "label", "count(DISTINCT string)", names),
        Question("top ten", "string || label", "count(*)", names, top=10),
    ]


def prepare(server: Server, corpus: Corpus, documents: int) -> dict[Question, dict[str, float]]:
    """Loads the corpus, and gives the true answers."""
    server.sql("CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, truth TEXT)")
    load(server, corpus)
    server.sql("CREATE VIEW gold AS SELECT tok_id, doc_id, sent_id, string, truth AS label FROM token")
    return {question: question.exact(server, "gold") for question in questions(documents)}


def pretrained(name: str, texts: Corpus, tagger: str) -> Record:
    record = Record(name)
    with Server() as server:
        truths = prepare(server, texts, len(texts))
        server.sql(f"CREATE MODEL ner ON token (label) USING named_entities WITH (pretrained = '{tagger}')")
        for question, truth in truths.items():
            record.ask(server, question, "token", truth)
    return record


def run(name: str, texts: Corpus, other: Corpus, repeats: int, rng: random.Random) -> Record:
    """With `other` text to train on, a sample of `texts` calibrates. Without, a sample trains."""
    record, documents = Record(name), np.arange(len(texts))
    with Server() as server:
        truths = prepare(server, texts + other, len(texts))
        total, group, document = [*truths][:3]
        server.sql("CREATE MODEL ner ON token (label) USING named_entities")

        def by_document(counts: dict[str, float]) -> dict[str, np.ndarray]:
            return {kind: np.array([counts.get(f"{it}{kind}", 0) for it in documents]) for kind in KINDS}

        counts, guesses = by_document(truths[document]), None
        if other:
            server.sql(f"TRAIN token SET label = truth WHERE doc_id >= {len(texts)}")
            sql = f"SELECT {document.key}, expected(count(*)) FROM {document.rows.replace('{}', 'token')} GROUP BY 1"
            guesses = by_document({key: mean for key, mean, *_ in server.sql(sql)["rows"]})
        for _ in range(repeats):
            sample = rng.sample(range(len(texts)), SAMPLE if other else TRAINING_SAMPLE)
            verb, force = ("CALIBRATE", "") if other else ("TRAIN", "WITH (force = true)")
            server.sql(f"{verb} token SET label = truth WHERE doc_id IN {tuple(sample)} {force}")
            for question, truth in truths.items():
                record.ask(server, question, "token", truth)
            method, is_sampled = "PPI++" if other else "labels alone", np.isin(documents, sample)
            for kind in KINDS:
                guess = guesses[kind] if guesses else None
                record.add("total", method, {kind: baseline.total(counts[kind], guess, is_sampled)}, truths[total])
                for number in range(GROUPS):
                    own = documents % GROUPS == number
                    theirs = baseline.total(
                        counts[kind][own], guess[own] if guess is not None else None, is_sampled[own]
                    )
                    if is_sampled[own].sum() > 1:
                        record.add("group", method, {f"{number}{kind}": theirs}, truths[group])
    return record
