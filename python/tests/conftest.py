"""The tests run against the installed wheel, and so against its own binary."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import marginalia


@pytest.fixture
def db(tmp_path: Path) -> Iterator[marginalia.Database]:
    with marginalia.connect(tmp_path / "data") as database:
        yield database


@pytest.fixture
def coins(db: marginalia.Database) -> marginalia.Database:
    """Each shows heads with probability 3/4."""
    db.sql("""
        CREATE TABLE coin (id BIGINT PRIMARY KEY, name TEXT, side TEXT UNCERTAIN ('H', 'T'));
        INSERT INTO coin (id, name) VALUES (1, 'dime'), (2, 'nickel');
        CREATE FACTOR bias AS SELECT ln(3.0) FROM coin WHERE side = 'H'""")
    return db


@pytest.fixture
def script(tmp_path: Path) -> Iterator[Callable[[str], subprocess.Popen[str]]]:
    """Starts a program, in a process group of its own, that has the database of the test open as `db`."""
    started = []

    def start(source: str) -> subprocess.Popen[str]:
        opening = "import marginalia, os, sys\ndb = marginalia.connect('data', progress=True)\n"
        command = [sys.executable, "-u", "-c", opening + source]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def eventually() -> Callable[[Callable[[], object]], None]:
    def wait(holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait
