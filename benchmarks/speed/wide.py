"""Everything else: each feature through each interface, and models of other shapes."""

import json

from ..server import Server, seconds
from .corpus import Corpus

FEATURES = {
    "Lookup by key": "SELECT label FROM token WHERE tok_id = 4242",
    "One document's marginals": "SELECT tok_id, label FROM token WHERE doc_id = 7",
    "The 100 most doubtful cells": "SELECT * FROM marginals('token', 'label') ORDER BY entropy DESC LIMIT 100",
    "A million rows": "SELECT tok_id, string FROM token LIMIT 1000000",
    "`expected` by document": "SELECT doc_id, expected(count(*)) FROM token WHERE label = 'B-PER' GROUP BY doc_id",
    "Q2, `GIVEN` one cell": """SELECT count(*) FROM token WHERE label = 'B-PER'
        GIVEN (SELECT label FROM token WHERE tok_id = 4242) = 'B-ORG'""",
    "`spans`": "SELECT text FROM spans('token', 'label') WHERE kind = 'PER' AND probability > 0.5",
    "`why`": "SELECT * FROM why('token', 'label', 4242)",
    "`likeliest_world`": "SELECT count(*) FROM likeliest_world('token') WHERE label = 'B-PER'",
}
SQUARED_COUNTS = """
    CREATE TABLE cell (id BIGINT PRIMARY KEY, team BIGINT, kind INT UNCERTAIN (0, 1, 2, 3, 4, 5, 6, 7, 8));
    INSERT INTO cell (id, team) SELECT value, value / 200 FROM generate_series(0, 19999);
    CREATE FACTOR few AS SELECT -0.01 * count(*) * count(*) FROM cell WHERE kind = 1 GROUP BY team;"""
MODELS = {
    "A squared count on each of 100 groups of 200 cells": SQUARED_COUNTS + "SELECT count(*) FROM cell WHERE kind = 1",
    "The same, where each group is a chain": SQUARED_COUNTS
    + """CREATE FACTOR chain AS SELECT 1.0 FROM cell a JOIN cell b ON b.id = a.id + 1 AND b.team = a.team
          WHERE a.kind = b.kind;
        SELECT count(*) FROM cell WHERE kind = 1""",
    "Ising grid, 300 by 300": """
        CREATE TABLE site (id BIGINT PRIMARY KEY, up BOOLEAN UNCERTAIN);
        INSERT INTO site (id) SELECT * FROM generate_series(0, 89999);
        CREATE FACTOR across AS SELECT 0.6 FROM site a JOIN site b ON b.id = a.id + 1
          WHERE b.id % 300 > 0 AND a.up = b.up;
        CREATE FACTOR down AS SELECT 0.6 FROM site a JOIN site b ON b.id = a.id + 300 WHERE a.up = b.up;
        SELECT count(*) FROM site WHERE up""",
    "Friends & Smokers, 100,000 people": """
        CREATE TABLE person (id BIGINT PRIMARY KEY, smokes BOOLEAN UNCERTAIN, cancer BOOLEAN UNCERTAIN);
        INSERT INTO person (id) SELECT * FROM generate_series(0, 99999);
        CREATE TABLE friend AS SELECT id AS a, (id * 7919 + n * 15485863) % 100000 AS b
          FROM person, generate_series(1, 3) t (n);
        CREATE FACTOR cancer AS SELECT 1.5 FROM person WHERE NOT smokes OR cancer;
        CREATE FACTOR friends AS SELECT 0.4 FROM friend f JOIN person a ON a.id = f.a JOIN person b ON b.id = f.b
          WHERE NOT b.smokes OR a.smokes;
        SELECT count(*) FROM person WHERE cancer""",
    "2M rows under `scores`": """
        CREATE TABLE item (id BIGINT PRIMARY KEY, kind INT UNCERTAIN (0, 1, 2, 3));
        INSERT INTO item (id) SELECT * FROM generate_series(1, 2000000);
        CREATE TABLE guess AS SELECT id, CAST(id % 4 AS INT) AS value, 0.3 + id * 0.0000003 AS probability FROM item;
        CREATE MODEL guessed ON item (kind) USING scores WITH (source = 'guess');
        SELECT count(*) FROM item WHERE kind = 1""",
}


def features(corpus: Corpus, tokens: bytes) -> None:
    print("\n| With worlds kept | HTTP | `psql` | `marginalia sql` |\n|---|---|---|---|")
    with Server() as server:
        corpus.set_up(server, tokens)
        server.raw(corpus.queries()["Q2"], time_budget=1200)
        for name, sql in FEATURES.items():
            times = (seconds(interface, sql) for interface in (server.raw, server.psql, server.command_line))
            print(f"| {name} | {' | '.join(f'{time * 1e3:.0f} ms' for time in times)} |", flush=True)
        server.stop()
        restart, lookup = seconds(server.start), seconds(server.raw, FEATURES["Lookup by key"])
        print(f"\nRestart: {restart:.1f} s; then the first lookup: {lookup:.1f} s")


def models(corpus: Corpus, size: int) -> None:
    print("\n| Model | From nothing to a count | Converged |\n|---|---|---|")
    texts = {
        "One document of 200,000 tokens": (corpus.tokens(200_000, 200_000), ["PER", "ORG", "LOC", "MISC"]),
        f"51 labels, {size // 100:,} tokens": (
            corpus.tokens(size // 100),
            ["PER"] + [f"K{kind}" for kind in range(24)],
        ),
    }
    for name in [*texts, *MODELS]:
        with Server() as server:
            replies: list[bytes] = []
            time = seconds(corpus.set_up, server, *texts[name]) if name in texts else 0
            time += seconds(
                lambda name=name, replies=replies: replies.append(server.raw(MODELS.get(name, corpus.queries()["Q2"])))
            )
            print(f"| {name} | {time:.1f} s | {json.loads(replies[0])['converged']} |", flush=True)


def run(corpus: Corpus, size: int) -> None:
    tokens = corpus.tokens(size)
    features(corpus, tokens)
    models(corpus, size)
