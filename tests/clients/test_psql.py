import signal
import subprocess
from pathlib import Path

import pytest

PSQL = ["psql", "--no-psqlrc", "--no-align", "--set=ON_ERROR_STOP=1"]


def psql(*commands: str) -> str:
    done = subprocess.run([*PSQL, *(f"--command={command}" for command in commands)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_query_gains_probabilities() -> None:
    header, row, _ = psql("SELECT name FROM coin WHERE side = 'H' AND id = 1").splitlines()
    assert header == "name|probability|std_error"
    assert float(row.split("|")[1]) == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (r"\d", ["coin", "heads", "heads_now"]),
        (r"\dt", ["coin"]),
        (r"\dt+", ["coin"]),
        (r"\dv", ["heads_now"]),
        (r"\dm", ["heads"]),
        (r"\di", ["coin_name_id_key", "coin_pkey"]),
        (r"\dp", ["coin", "heads", "heads_now"]),
        (r"\dT+", []),
        (r"\df", []),
    ],
)
def test_lists(command: str, names: list[str]) -> None:
    assert [line.split("|")[1] for line in psql(command).splitlines() if line.startswith("public|")] == names


@pytest.mark.parametrize(("command", "name"), [(r"\l+", "marginalia"), (r"\dn", "public"), (r"\du", "reader")])
def test_lists_of_the_server(command: str, name: str) -> None:
    assert name in [line.split("|")[0] for line in psql(command).splitlines()]


def test_describing_a_table() -> None:
    described = psql(r"\d coin")
    assert "id|bigint||not null|\n" in described
    assert "name|character varying(20)||not null|'penny'\n" in described
    assert '"coin_pkey" PRIMARY KEY, btree (id)' in described
    assert '"coin_name_id_key" UNIQUE CONSTRAINT, btree (name, id)' in described
    assert "UNCERTAIN ('H', 'T')" in psql(r"\d+ coin")


def test_describing_views() -> None:
    assert "probability|double precision" in psql(r"\d heads")
    described = psql(r"\d+ heads_now")
    assert "probability" not in described
    assert "SELECT name FROM coin WHERE side = 'H'" in described


@pytest.mark.parametrize("options", ["", "CSV HEADER", "WITH (FORMAT csv, DELIMITER ';', NULL 'none')"])
def test_copy_out_and_in_again(tmp_path: Path, options: str) -> None:
    psql(
        "CREATE TABLE original (id INT, note TEXT); CREATE TABLE copied (id INT, note TEXT)",
        "INSERT INTO original VALUES (1, ''), (2, NULL), (3, 'a\tb\nc\\N'), (4, '\"é\";,'), (5, 'none'), (6, '\\.')",
        rf"\copy original TO '{tmp_path}/rows' {options}",
        rf"\copy copied FROM '{tmp_path}/rows' {options}",
    )
    read = "SELECT id, note, note IS NULL AS missing FROM {} ORDER BY id"
    assert psql(read.format("copied")) == psql(read.format("original"))


def test_an_error_points_into_the_query() -> None:
    done = subprocess.run([*PSQL, "--command=SELECT 'é',\n  1 +* 2"], capture_output=True, text=True)
    source, caret = done.stderr.splitlines()[1:3]
    assert source.startswith("LINE 2:")
    assert source[caret.index("^")] in "+*"


def test_ctrl_c_after_a_notice_of_progress(endless: str) -> None:
    with subprocess.Popen([*PSQL, f"--command={endless}"], stderr=subprocess.PIPE, text=True) as client:
        assert client.stderr
        assert client.stderr.readline().startswith("NOTICE:")
        client.send_signal(signal.SIGINT)
        assert "canceling statement due to user request" in client.stderr.read()


def test_subscribe_prints_changes_as_they_come() -> None:
    command = ["stdbuf", "--output=L", *PSQL, "--command=SUBSCRIBE heads"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout
        try:
            assert client.stdout.readline().split() == ["version", "change", "name", "probability", "std_error"]
            psql("UPDATE coin SET side = 'H' WHERE id = 1")
            assert any(line.split()[1:4] == ["1", "dime", "1"] for line in client.stdout)
        finally:
            client.kill()
