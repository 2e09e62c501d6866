"""Runs random statements on Marginalia and on a real PostgreSQL, and fails if any gives another value.

    compare.py [CASES] [SEED]

A refusal is no failure, unless it is an internal error or there are many.
"""

import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import psycopg
from expressions import WORDS
from psycopg import pq
from queries import statement
from tables import setup

CASES_PER_TABLE = 500
MOST_REFUSED = 0.05
REAL, DOUBLE, NUMERIC = 700, 701, 1700
# `varchar` and its array are described as `text` and its array.
TEXTS = {1043: 25, 1015: 1009}
# Which parts of these are evaluated, and so which of their errors are met, is the planner's choice.
LAZY = re.compile(
    r"\b(CASE|coalesce|AND(?! \d+$)|OR|IN|NULL|ANY|ALL)\b"
    r"|, .*\) (=|<>|[<>]=?) \(.*, "  # A comparison of rows, which the first pair may decide.
    r"|^(?!SELECT id, .* FROM t WHERE id BETWEEN)"
)


class Outcome(NamedTuple):
    error: str = ""
    types: tuple[int, ...] = ()
    rows: tuple[tuple[str | None, ...], ...] = ()


@contextmanager
def postgres(folder: Path) -> Iterator[psycopg.Connection]:
    programs = Path(os.environ.get("POSTGRES_BIN") or max(Path("/usr/lib/postgresql").glob("*/bin")))
    # It refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    folder.mkdir()
    if user:
        folder.parent.chmod(0o755)
        shutil.chown(folder, user)

    def run(program: str, *arguments: str) -> None:
        subprocess.run(
            [programs / program, "-D", folder, *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL
        )

    run("initdb", "--no-sync", "--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8")
    run(
        "pg_ctl",
        "start",
        "-l",
        "log",
        "-o",
        f"-k {folder} -c listen_addresses= -c timezone=UTC -c fsync=off -c jit=off",
    )
    try:
        with psycopg.connect(host=str(folder), user="test", dbname="postgres", autocommit=True) as connection:
            yield connection
    finally:
        run("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def marginalia(folder: Path) -> Iterator[psycopg.Connection]:
    command = [os.environ["MARGINALIA"], "serve", "--data", str(folder), "--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
    environment = os.environ | {"MARGINALIA_PASSWORD": "test"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            url = next(word for line in process.stdout for word in line.split() if word.startswith("postgres"))
            with psycopg.connect(url, password="test", autocommit=True) as connection:
                yield connection
        finally:
            process.kill()


def outcome(connection: psycopg.Connection, sql: str) -> Outcome:
    writes = not sql.startswith(("SELECT", "WITH"))
    result = connection.pgconn.exec_((f"BEGIN; {sql}" if writes else sql).encode())
    if writes:
        connection.pgconn.exec_(b"ROLLBACK")
    if result.status != pq.ExecStatus.TUPLES_OK:
        code = result.error_field(pq.DiagnosticField.SQLSTATE) or b"XX000"
        return Outcome(error=f"{code.decode()} {result.error_message.decode().splitlines()[0]}")
    columns = range(result.nfields)
    cells = ([result.get_value(row, column) for column in columns] for row in range(result.ntuples))
    rows = tuple(tuple(None if cell is None else cell.decode() for cell in row) for row in cells)
    return Outcome(types=tuple(TEXTS.get(kind, kind) for kind in map(result.ftype, columns)), rows=rows)


def is_same(ours: str | None, theirs: str | None, kind: int) -> bool:
    if ours == theirs or ours is None or theirs is None:
        return ours == theirs
    if kind == NUMERIC:
        # A quotient has at least 16 digits or 16 places, and a numeric at most 32 places.
        return abs(Decimal(ours) - Decimal(theirs)) <= Decimal("1e-15") * max(abs(Decimal(theirs)), Decimal("1e-15"))
    return kind in (REAL, DOUBLE) and math.isclose(float(ours), float(theirs), rel_tol=1e-6 if kind == REAL else 1e-14)


def verdict(sql: str, ours: Outcome, theirs: Outcome) -> str:
    if ours.error:
        return "INTERNAL" if ours.error.startswith("XX") else "both fail" if theirs.error else "refused"
    if theirs.error:
        is_unmet = theirs.error.startswith("22") and LAZY.search(sql)
        return "only PostgreSQL fails" if is_unmet or not theirs.error.startswith("22") else "DIFFERENT"

    def key(row: tuple[str | None, ...]) -> list[str]:
        cells = zip(row, theirs.types, strict=True)
        return [
            f"{float(cell) + 0:.11e}" if cell and kind in (REAL, DOUBLE, NUMERIC) else repr(cell)
            for cell, kind in cells
        ]

    if ours.types != theirs.types or len(ours.rows) != len(theirs.rows):
        return "DIFFERENT"
    is_ordered = re.search(r"ORDER BY [^()]*$| LIMIT \d OFFSET \d$", sql)
    pairs = zip(*(side.rows if is_ordered else sorted(side.rows, key=key) for side in (ours, theirs)), strict=True)
    return "same" if all(all(map(is_same, *pair, theirs.types)) for pair in pairs) else "DIFFERENT"


def compare(cases: int, seed: int) -> bool:
    choices, verdicts, refusals = random.Random(seed), Counter[str](), Counter[str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        marginalia(Path(folder, "ours")) as us,
        postgres(Path(folder, "theirs")) as them,
    ):
        # Before version 16, a whole power of a numeric has 16 places, however small it is.
        if them.info.server_version >= 160000:
            WORDS["exponent"] += ["2", "3", "-1"]
        for case in range(cases):
            if case % CASES_PER_TABLE == 0:
                tables = f"DROP TABLE IF EXISTS t, u; {setup(choices.getrandbits(32))}".encode()
                us.execute(tables)
                them.execute(tables)
            sql = statement(choices)
            ours, theirs = outcome(us, sql), outcome(them, sql)
            verdicts[word := verdict(sql, ours, theirs)] += 1
            if word == "refused":
                refusals[re.sub(r"'.*'|\".*\"|\S*\d\S*", "_", ours.error[6:])] += 1
            if word.isupper():
                print(f"{word}: {sql}")
                for name, own, other in ("ours", ours, theirs), ("PostgreSQL", theirs, ours):
                    extra = [row for row in own.rows if row not in other.rows]
                    print(f"    {name}: {own.error or (own.types, extra[:3])}")
    print("\n".join(f"{count:6} refused with {message}" for message, count in refusals.most_common(25)))
    print(", ".join(f"{count} {word}" for word, count in verdicts.most_common()))
    return verdicts["DIFFERENT"] + verdicts["INTERNAL"] == 0 and verdicts["refused"] <= MOST_REFUSED * cases


if __name__ == "__main__":
    cases, seed = [*map(int, sys.argv[1:]), None, None][:2]
    sys.exit(not compare(cases or 5000, seed or 0))
