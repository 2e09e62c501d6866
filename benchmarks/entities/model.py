"""The model `named_entities`, in a server of its own."""

import itertools
import json

from ..server import Server, seconds
from .corpora import Corpus
from .scoring import Tagging

COLUMNS = "tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, truth TEXT"


def load(server: Server, corpus: Corpus) -> None:
    tokens, sentences = itertools.count(), itertools.count()
    rows = (
        {"tok_id": next(tokens), "doc_id": doc_id, "sent_id": sent_id, "string": word, "truth": tag}
        for doc_id, document in enumerate(corpus)
        for sentence, sent_id in zip(document, sentences, strict=False)
        for word, tag in sentence
    )
    server.load("token", "\n".join(map(json.dumps, rows)).encode(), "jsonl")


def fit(server: Server, train: Corpus, skip_edges: bool, method: str) -> tuple[float, float]:
    """Leaves a trained model on an empty table. The times cover CREATE MODEL, TRAIN and their durable commit."""
    training = f"""CREATE MODEL ner ON token (label) USING named_entities WITH (skip_edges = {skip_edges});
        TRAIN token SET label = truth WITH (method = '{method}')"""
    server.sql(f"CREATE TABLE token ({COLUMNS})")
    load(server, train)
    before = server.cpu_seconds()
    wall, cpu = seconds(server.sql, training), server.cpu_seconds() - before
    server.sql("TRUNCATE token")
    return wall, cpu


def tag(train: Corpus, test: Corpus, skip_edges: bool, method: str) -> Tagging:
    with Server() as server:
        wall, cpu = fit(server, train, skip_edges, method)
        load(server, test)
        sequence = server.sql("SELECT label FROM likeliest_world('token') ORDER BY tok_id")["rows"]
        best = server.sql("SELECT best, probability FROM marginals('token', 'label') ORDER BY tok_id")["rows"]
    return Tagging(wall, cpu, [label for (label,) in sequence], best)
