"""A TOKEN relation of any size, a skip-chain CRF over it with invented weights, and the paper's queries."""

import csv
import gzip
import io
import itertools
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..server import Server

KINDS = ["PER", "ORG", "LOC", "MISC"]
DOCUMENT_TOKENS = 5600
CHAIN = """
CREATE FACTOR emission AS SELECT w.weight
  FROM token t JOIN string_weight w ON w.string = t.string AND w.label = t.label;
CREATE FACTOR spelling AS
  SELECT CASE WHEN label = 'O' AND NOT capital THEN 10.0 WHEN label = 'O' THEN 2.0 END FROM token;
CREATE FACTOR transition AS
  SELECT CASE WHEN substr(a.label, 3) = substr(b.label, 3) THEN 2.0 ELSE -8.0 END
  FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.sent_id = a.sent_id WHERE b.label LIKE 'I-%';
"""
SKIP = """
CREATE FACTOR skip_edge AS SELECT 0.5
  FROM token a JOIN token b ON b.doc_id = a.doc_id AND b.string = a.string AND a.tok_id < b.tok_id
  WHERE a.capital AND b.capital AND substr(a.label, 3) = substr(b.label, 3);
"""


def as_csv(header: str, rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(itertools.chain([header.split(",")], rows))
    return text.getvalue().encode()


def read_sentences(folder: Path) -> Iterator[list[str]]:
    for path in sorted(folder.rglob("*.txt*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for sentence in re.split(r"(?<=[a-z][.?!])\s+(?=[A-Z])", data.decode(errors="replace")):
            if words := re.findall(r"\w+|[^\w\s]", sentence):
                yield words


def generate_sentences() -> Iterator[list[str]]:
    """Words and names of one to three words, both with Zipf's frequencies."""
    rng = random.Random(1)
    frequencies = list(itertools.accumulate(1 / rank for rank in range(1, 20_001)))
    for _ in range(100_000):
        ranks = rng.choices(range(20_000), cum_weights=frequencies, k=rng.randrange(8, 40))
        phrases = (
            [f"Name{rank}{part}" for part in "abc"[: 1 + rank % 3]] if rng.random() < 0.04 else [f"w{rank}"]
            for rank in ranks
        )
        yield [word for phrase in phrases for word in phrase]


class Corpus:
    def __init__(self, folder: Path | None) -> None:
        self.sentences = list(read_sentences(folder) if folder else generate_sentences())
        self.names = Counter(
            word for words in self.sentences for word in words[1:] if word[0].isupper() and len(word) > 1
        )
        self.anchor = self.names.most_common(50)[-1][0]

    def tokens(self, count: int, document_tokens: int = DOCUMENT_TOKENS, first: int = 0) -> bytes:
        """Documents are windows cut at random places. All their numbers start at `first`."""

        def rows() -> Iterator[tuple[int, int, int, str, bool]]:
            rng, token, sentence = random.Random(first), first, first
            for document in itertools.count(first):
                start, end = rng.randrange(len(self.sentences)), token + document_tokens
                while token < end:
                    for position, word in enumerate(self.sentences[(start + sentence) % len(self.sentences)]):
                        yield token, document, sentence, word, position > 0 and word in self.names
                        token += 1
                    sentence += 1

        return as_csv("tok_id,doc_id,sent_id,string,capital", itertools.islice(rows(), count))

    def set_up(self, server: Server, tokens: bytes, kinds: list[str] = KINDS) -> None:
        labels = ["O"] + [f"{place}-{kind}" for kind in kinds for place in "BI"]
        server.sql(
            "CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT,"
            f" capital BOOLEAN, label TEXT UNCERTAIN ({', '.join(map(repr, labels))}));"
            "CREATE TABLE string_weight (string TEXT, label TEXT, weight DOUBLE PRECISION)"
        )
        rng = random.Random(2)
        weights = [
            (name, f"B-{kind}", round(rng.uniform(0, 4), 2)) for name in self.names for kind in rng.sample(kinds, 2)
        ]
        server.load("string_weight", as_csv("string,label,weight", weights))
        server.load("token", tokens)
        server.sql(CHAIN + SKIP)

    def queries(self) -> dict[str, str]:
        return {
            "Q1": "SELECT string FROM token WHERE label = 'B-PER'",
            "Q2": "SELECT count(*) FROM token WHERE label = 'B-PER'",
            "Q3": """SELECT t.doc_id FROM token t
                WHERE (SELECT count(*) FROM token a WHERE a.label = 'B-PER' AND a.doc_id = t.doc_id)
                    = (SELECT count(*) FROM token b WHERE b.label = 'B-ORG' AND b.doc_id = t.doc_id)""",
            "Q4": f"""SELECT b.string FROM token a JOIN token b ON a.doc_id = b.doc_id
                WHERE a.string = '{self.anchor}' AND a.label = 'B-LOC' AND b.label = 'B-PER'""",
        }
