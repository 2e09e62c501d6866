"""The model `citations` on Cora's three folds: each is tested once, with the other two to train on."""

import gzip
import json
import re
from pathlib import Path
from typing import Any

from ..server import Server, seconds
from .records import pairwise_f1

FOLDS = ["fahl-labeled", "kibl-labeled", "utgo-labeled.gz"]
FIELDS = {"author": "author", "title": "title", "titile": "title"}
SCHEMA = """CREATE TABLE citation (id BIGINT PRIMARY KEY, fold INT, truth TEXT);
    CREATE TABLE word (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, fold INT, truth TEXT)"""

Rows = list[dict[str, Any]]


def read(folder: Path) -> tuple[Rows, Rows]:
    """The citations and their words. A word is of the last tag before it, and all but authors and titles are venue."""
    citations: Rows = []
    words: Rows = []
    for fold, name in enumerate(FOLDS):
        data = (folder / name).read_bytes()
        text = (gzip.decompress(data) if name.endswith(".gz") else data).decode("latin-1")
        for paper, body in re.findall(r"<NEWREFERENCE>\d*\s*([^\s<]+)(.*?)(?=<NEWREFERENCE>|\Z)", text, re.DOTALL):
            field = "venue"
            for closes, tag, word in re.findall(r"<(/?)(\w+)>?|([^\s<]+)", body):
                if word:
                    row = {"tok_id": len(words), "doc_id": len(citations), "string": word, "fold": fold, "truth": field}
                    words.append(row)
                elif not closes:
                    field = FIELDS.get(tag, "venue")
            citations.append({"id": len(citations), "fold": fold, "truth": paper})
    return citations, words


def load(server: Server, citations: Rows, words: Rows, fold: int) -> None:
    """The server never sees the labels of the test."""
    server.sql(SCHEMA)
    for table, rows in [("citation", citations), ("word", words)]:
        hidden = (row | {"truth": None} if row["fold"] == fold else row for row in rows)
        server.load(table, "\n".join(map(json.dumps, hidden)).encode(), "jsonl")


def match(citations: Rows, words: Rows, fold: int, joint: str, seeds: int) -> list[float]:
    """Pairwise F1 and the accuracy of fields, each a mean over seeds; the seconds to train, and to answer once."""
    training = f"""CREATE MODEL cites ON citation (paper), word (field) USING citations WITH (joint = '{joint}');
        TRAIN citation SET paper = truth WHERE fold <> {fold}, word SET field = truth WHERE fold <> {fold}"""
    papers, fields = ([row["truth"] for row in rows if row["fold"] == fold] for rows in (citations, words))
    scores: list[tuple[float, float]] = []
    with Server() as server:
        load(server, citations, words, fold)

        def answer(seed: int) -> None:
            best = "SELECT best FROM marginals('{0}', '{1}') JOIN {0} USING ({2}) WHERE fold = {3} ORDER BY {2}"
            queries = best.format("citation", "paper", "id", fold), best.format("word", "field", "tok_id", fold)
            found, labels = ([row[0] for row in server.sql(it, seed=seed, time_budget=0)["rows"]] for it in queries)
            right = sum(label == field for label, field in zip(labels, fields, strict=True))
            scores.append((pairwise_f1(papers, found), right / len(fields)))

        trained = seconds(server.sql, training)
        answered = sum(seconds(answer, seed) for seed in range(seeds))
    return [*(sum(column) / seeds for column in zip(*scores, strict=True)), trained, answered / seeds]
