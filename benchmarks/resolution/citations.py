"""The model `citations` on Cora's three folds: each is tested once, with the other two to train on."""

import gzip
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..server import Server, seconds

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
            kind = "venue"
            for closes, tag, word in re.findall(r"<(/?)(\w+)>?|([^\s<]+)", body):
                if word:
                    row = {"tok_id": len(words), "doc_id": len(citations), "string": word, "fold": fold, "truth": kind}
                    words.append(row)
                elif not closes:
                    kind = FIELDS.get(tag, "venue")
            citations.append({"id": len(citations), "fold": fold, "truth": paper})
    return citations, words


def load(server: Server, citations: Rows, words: Rows, fold: int) -> None:
    """The server never sees the labels of the test."""
    server.sql(SCHEMA)
    for table, rows in [("citation", citations), ("word", words)]:
        hidden = (row | {"truth": None} if row["fold"] == fold else row for row in rows)
        server.load(table, "\n".join(map(json.dumps, hidden)).encode(), "jsonl")


@dataclass
class Matching:
    """For each seed, the papers and the fields that were found; and the seconds to train, and to answer once."""

    papers: list[list[int]] = field(default_factory=list)
    fields: list[list[str]] = field(default_factory=list)
    training: float = 0
    answer: float = 0


def match(citations: Rows, words: Rows, fold: int, joint: str, seeds: int) -> Matching:
    """Each cell gets its commonest value in one batch of worlds."""
    training = f"""CREATE MODEL cites ON citation (paper), word (field) USING citations WITH (joint = '{joint}');
        TRAIN citation SET paper = truth WHERE fold <> {fold}, word SET field = truth WHERE fold <> {fold}"""
    matching = Matching()
    with Server() as server:
        load(server, citations, words, fold)

        def best(table: str, column: str, key: str, seed: int) -> list[Any]:
            sql = f"SELECT best FROM marginals('{table}', '{column}') JOIN {table} USING ({key}) WHERE fold = {fold}"
            return [row[0] for row in server.sql(f"{sql} ORDER BY {key}", seed=seed, time_budget=0)["rows"]]

        def answer(seed: int) -> None:
            matching.papers.append(best("citation", "paper", "id", seed))
            matching.fields.append(best("word", "field", "tok_id", seed))

        matching.training = seconds(server.sql, training)
        matching.answer = sum(seconds(answer, seed) for seed in range(seeds)) / seeds
    return matching
