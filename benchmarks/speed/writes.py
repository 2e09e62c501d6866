"""A write, and then the first 100 rows of Q1 to Q3 as converged views, at two sizes."""

import json
import statistics

from ..server import Server, seconds
from .corpus import DOCUMENT_TOKENS, Corpus

VIEWS = ["Q1", "Q2", "Q3"]


def read_views(server: Server) -> None:
    for view in VIEWS:
        while not json.loads(server.request(f"/views/{view.lower()}?limit=100"))["converged"]:
            pass


def measure(corpus: Corpus, size: int) -> tuple[float, float, float]:
    tokens = corpus.tokens(size)
    documents = [corpus.tokens(DOCUMENT_TOKENS, first=size + 10_000 * number) for number in range(9)]
    with Server() as server:

        def build() -> None:
            corpus.set_up(server, tokens)
            server.sql(
                ";".join(
                    f"CREATE MATERIALIZED VIEW {view} WITH (tolerance = 0.02) AS {corpus.queries()[view]}"
                    for view in VIEWS
                )
            )
            read_views(server)

        def correct(key: int) -> None:
            server.sql(f"UPDATE token SET label = 'B-ORG' WHERE tok_id = {key}")
            read_views(server)

        def add(document: bytes) -> None:
            server.load("token", document)
            read_views(server)

        building = seconds(build)
        # The first tenth of the large corpus is the small one, so both sizes correct the same documents.
        names = server.sql("SELECT min(tok_id) FROM token WHERE capital AND doc_id < 9 GROUP BY doc_id")["rows"]
        correcting = statistics.median(seconds(correct, key) for (key,) in names)
        return building, correcting, statistics.median(seconds(add, document) for document in documents)


def run(corpus: Corpus, size: int) -> None:
    print("| Tokens | Build it all | Correct a label | Add a document |\n|---|---|---|---|")
    for tokens in (size // 10, size):
        building, correcting, adding = measure(corpus, tokens)
        print(f"| {tokens:,} | {building:.1f} s | {correcting * 1e3:.0f} ms | {adding * 1e3:.0f} ms |", flush=True)
