"""How much labels chosen by `review` cut the error of a count in each document, beside labels chosen by entropy."""

import numpy as np

from ..entities.corpora import Corpus
from ..server import Server
from .names import prepare

DOCUMENTS, LABELS = 50, 100


def cuts(texts: Corpus, other: Corpus) -> dict[str, float]:
    """The mean absolute error before, and after each way of choosing, over each run of 50 documents."""
    errors: dict[str, list[float]] = {"none": [], "entropy": [], "review": []}
    with Server() as server:
        prepare(server, texts + other, len(texts))
        server.sql("CREATE MODEL ner ON token (label) USING named_entities")
        server.sql(f"TRAIN token SET label = truth WHERE doc_id >= {len(texts)}")
        for first in range(0, len(texts) - DOCUMENTS + 1, DOCUMENTS):
            within = f"doc_id BETWEEN {first} AND {first + DOCUMENTS - 1}"
            people = f"FROM token WHERE label = 'B-PER' AND {within} GROUP BY doc_id"
            true = server.sql(
                f"SELECT doc_id, count(*) FILTER (WHERE truth = 'B-PER') FROM token WHERE {within} GROUP BY 1"
            )
            choices = {
                "none": "SELECT -1",
                "entropy": f"""SELECT tok_id FROM marginals('token', 'label') JOIN token USING (tok_id)
                    WHERE {within} ORDER BY entropy DESC LIMIT {LABELS}""",
                "review": f"SELECT key FROM review($$SELECT doc_id, count(*) {people}$$) LIMIT {LABELS}",
            }
            for name, choice in choices.items():
                server.sql(f"UPDATE token SET label = truth WHERE tok_id IN ({choice})")
                means = {row[0]: row[1] for row in server.sql(f"SELECT doc_id, expected(count(*)) {people}")["rows"]}
                errors[name] += [abs(means.get(doc_id, 0) - count) for doc_id, count in true["rows"]]
                server.sql("UPDATE token SET label = NULL WHERE observed(label) IS NOT NULL")
    return {name: float(np.mean(own)) for name, own in errors.items()}
