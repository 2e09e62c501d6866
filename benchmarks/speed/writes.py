"""A write, and then the first 100 rows of Q1 to Q3 as converged views, at two sizes. Then writes with no slice key."""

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


def measure_friends(size: int) -> tuple[float, float]:
    """Of people in fours, whom only a table of friends joins. Each write is followed by one person's probability."""
    with Server() as server:
        server.sql(f"""
            CREATE TABLE person (id BIGINT PRIMARY KEY, smokes BOOLEAN UNCERTAIN);
            INSERT INTO person (id) SELECT * FROM generate_series(0, {size - 1});
            CREATE TABLE friend AS SELECT id AS a, id + 1 AS b FROM person WHERE id % 4 < 3;
            CREATE FACTOR alike AS SELECT 0.4 FROM friend f JOIN person a ON a.id = f.a JOIN person b ON b.id = f.b
              WHERE a.smokes = b.smokes""")

        def median(write: str) -> float:
            script = write + "; SELECT smokes FROM person WHERE id = {0} + 1"
            return statistics.median(seconds(server.raw, script.format(100 * number)) for number in range(9))

        correcting = median("UPDATE person SET smokes = true WHERE id = {0}")
        return correcting, median("INSERT INTO friend VALUES ({0} + 1, {0} + 50)")


def run(corpus: Corpus, size: int) -> None:
    print("| Tokens | Build it all | Correct a label | Add a document |\n|---|---|---|---|")
    for tokens in (size // 10, size):
        building, correcting, adding = measure(corpus, tokens)
        print(f"| {tokens:,} | {building:.1f} s | {correcting * 1e3:.0f} ms | {adding * 1e3:.0f} ms |", flush=True)
    print("\n| People | Correct a cell | Add a friend |\n|---|---|---|")
    for people in (size // 100, size // 10):
        correcting, adding = measure_friends(people)
        print(f"| {people:,} | {correcting * 1e3:.0f} ms | {adding * 1e3:.0f} ms |", flush=True)
