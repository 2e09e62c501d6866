"""The model `relations`, in a server of its own. It is never given the true relations."""

import json

import numpy as np

from ..server import Server
from .corpora import Pair


def spent(server: Server, sql: str) -> float:
    """CPU seconds."""
    before = server.cpu_seconds()
    server.sql(sql)
    return server.cpu_seconds() - before


def create(server: Server, pairs: list[Pair], relations: int, encoder: str) -> float:
    columns = "id BIGINT PRIMARY KEY, head TEXT, tail TEXT, prefix TEXT, infix TEXT, suffix TEXT, head_first BOOLEAN"
    server.sql(f"CREATE TABLE pair ({columns})")
    rows = ({"id": key} | dict(zip(Pair._fields[:-1], pair, strict=False)) for key, pair in enumerate(pairs))
    server.load("pair", "\n".join(map(json.dumps, rows)).encode(), "jsonl")
    options = f"encoder = '{encoder}', relations = {relations}"
    return spent(server, f"CREATE MODEL m ON pair (relation) USING relations WITH ({options})")


def predictions(server: Server) -> list[tuple[int, float]]:
    """The classifier's likeliest relation for each row, and its probability."""
    sql = "SELECT DISTINCT ON (id) value, probability FROM m_scores ORDER BY id, probability DESC"
    return list(server.sql(sql)["rows"])


def vectors(server: Server) -> np.ndarray:
    rows = server.sql("SELECT encode(vector, 'hex') FROM m_vectors ORDER BY id")["rows"]
    return np.array([np.frombuffer(bytes.fromhex(digits), "<f2") for (digits,) in rows], np.float32)
