"""The model `named_entities`, in a server of its own."""

import itertools
import json
import os
from pathlib import Path

from ..server import Server, seconds
from .corpora import Corpus
from .scoring import Tagging


def load(server: Server, corpus: Corpus) -> None:
    tokens, sentences = itertools.count(), itertools.count()
    rows = (
        {"tok_id": next(tokens), "doc_id": doc_id, "sent_id": sent_id, "string": word, "truth": tag}
        for doc_id, document in enumerate(corpus)
        for sentence, sent_id in zip(document, sentences, strict=False)
        for word, tag in sentence
    )
    server.load("token", "\n".join(map(json.dumps, rows)).encode(), "jsonl")


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def tag(train: Corpus, test: Corpus, skip_edges: bool, method: str) -> Tagging:
    """The times cover CREATE MODEL, TRAIN and their durable commit. The test is loaded afterwards."""
    columns = "tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, truth TEXT"
    training = f"""CREATE MODEL ner ON token (label) USING named_entities WITH (skip_edges = {skip_edges});
        TRAIN token SET label = truth WITH (method = '{method}')"""
    with Server() as server:
        server.sql(f"CREATE TABLE token ({columns})")
        load(server, train)
        before = cpu_seconds(server)
        wall, cpu = seconds(server.sql, training), cpu_seconds(server) - before
        server.sql("TRUNCATE token")
        load(server, test)
        sequence = server.sql("SELECT label FROM likeliest_world('token') ORDER BY tok_id")["rows"]
        best = server.sql("SELECT best, probability FROM marginals('token', 'label') ORDER BY tok_id")["rows"]
    return Tagging(wall, cpu, [label for (label,) in sequence], best)
