"""The model `citations` on Cora's three folds: each is tested once, with the other two to train on."""

import gzip
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from ..server import Server, seconds

FOLDS = ["fahl-labeled", "kibl-labeled", "utgo-labeled.gz"]
FIELDS = {"author": "author", "title": "title", "titile": "title"}
VENUES = ["journal", "booktitle", "booktile", "tech", "type", "institution"]
SCHEMA = """CREATE TABLE citation (id BIGINT PRIMARY KEY, place INT, fold INT, truth TEXT);
    CREATE TABLE word (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, fold INT, truth TEXT)"""

Rows = list[dict[str, Any]]


def read(folder: Path, parts_marks: bool) -> tuple[Rows, Rows]:
    """The citations and their words. A word is of the last tag before it, and all but authors and titles are venue.

    With `parts_marks`, each punctuation mark is a token, and what is not the venue's name is of a fourth field.
    """
    fields, rest = FIELDS | dict.fromkeys(VENUES, "venue"), "other" if parts_marks else "venue"
    citations: Rows = []
    words: Rows = []
    for fold, name in enumerate(FOLDS):
        data = (folder / name).read_bytes()
        text = (gzip.decompress(data) if name.endswith(".gz") else data).decode("latin-1")
        for paper, body in re.findall(r"<NEWREFERENCE>\d*\s*([^\s<]+)(.*?)(?=<NEWREFERENCE>|\Z)", text, re.DOTALL):
            kind = rest
            for closes, tag, word in re.findall(r"<(/?)(\w+)>?|([^\s<]+)", body):
                for token in re.findall(r"\w+|\S" if parts_marks else r"\S+", word):
                    row = {"tok_id": len(words), "doc_id": len(citations), "string": token, "fold": fold, "truth": kind}
                    words.append(row)
                if tag and not closes:
                    kind = fields.get(tag, rest)
            citations.append({"id": len(citations), "place": len(citations), "fold": fold, "truth": paper})
    return citations, words


def load(server: Server, citations: Rows, words: Rows, fold: int, seed: int) -> None:
    """The seed shuffles the citations' keys, on which every search depends. The server never sees the test's labels."""
    server.sql(SCHEMA)
    keys = Random(seed).sample(range(len(citations)), len(citations))
    for table, rows, key in [("citation", citations, "id"), ("word", words, "doc_id")]:
        shuffled = (row | {key: keys[row[key]]} for row in rows)
        hidden = (row | {"truth": None} if row["fold"] == fold else row for row in shuffled)
        server.load(table, "\n".join(map(json.dumps, hidden)).encode(), "jsonl")


@dataclass
class Matching:
    """The test's papers and fields in the likeliest world, and its sampled number of papers with a 90% interval."""

    papers: list[int]
    fields: list[str]
    count: list[float]
    converged: bool
    seconds: list[float]
    """To train, to find that world, and to count."""


def match(citations: Rows, words: Rows, fold: int, joint: str, seed: int, budget: float) -> Matching:
    model = f"""CREATE MODEL cites ON citation (paper), word (field) USING citations WITH (joint = '{joint}');
        TRAIN citation SET paper = truth WHERE fold <> {fold}, word SET field = truth WHERE fold <> {fold}"""
    with Server() as server:
        load(server, citations, words, fold, seed)

        def best(table: str, column: str, order: str) -> list[Any]:
            sql = f"SELECT {column} FROM likeliest_world('{table}') WHERE fold = {fold} ORDER BY {order}"
            return [row[0] for row in server.sql(sql)["rows"]]

        training, start = seconds(server.sql, model), time.perf_counter()
        papers, fields = best("citation", "paper", "place"), best("word", "field", "tok_id")
        found = time.perf_counter()
        count = server.sql(
            f"SELECT estimate(count(DISTINCT paper)) FROM citation WHERE fold = {fold}", time_budget=budget
        )
        times = [training, found - start, time.perf_counter() - found]
        return Matching(papers, fields, count["rows"][0], count["converged"], times)
