"""A fresh server for each test, with a password, which clients find through libpq's environment variables."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

PASSWORD = "correct horse"

# Each coin shows heads with probability 3/4.
COINS = """
CREATE TABLE coin (id BIGINT PRIMARY KEY, name VARCHAR(20) NOT NULL DEFAULT 'penny', side TEXT UNCERTAIN ('H', 'T'),
                   UNIQUE (name, id));
INSERT INTO coin (id, name) VALUES (1, 'dime'), (2, 'nickel');
CREATE FACTOR bias AS SELECT ln(3.0) FROM coin WHERE side = 'H';
CREATE VIEW heads_now AS SELECT name FROM coin WHERE side = 'H';
CREATE MATERIALIZED VIEW heads AS SELECT name FROM coin WHERE side = 'H';
"""


@pytest.fixture
def server_options() -> list[str]:
    return []


@pytest.fixture(autouse=True)
def server(tmp_path: Path, server_options: list[str], monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    addresses = ["--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
    command = [os.environ["MARGINALIA"], "serve", "--data", str(tmp_path / "data"), *addresses, *server_options]
    monkeypatch.setenv("MARGINALIA_PASSWORD", PASSWORD)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            urls = (word for line in process.stdout for word in line.split() if "://" in word)
            monkeypatch.setenv("MARGINALIA_URL", next(urls))
            url = urlsplit(next(urls))
            login = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "DATABASE": url.path[1:]}
            for name, value in (login | {"PASSWORD": PASSWORD}).items():
                monkeypatch.setenv(f"PG{name}", str(value))
            with psycopg.connect(autocommit=True) as connection:
                connection.execute(COINS)
            yield
        finally:
            process.kill()


@pytest.fixture
def endless() -> str:
    return "SELECT count(*) FROM generate_series(1, 9000000000000000) AS t (n) WHERE n % 7 = 3"
