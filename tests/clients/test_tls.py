import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest


@pytest.fixture
def server_options(tmp_path: Path) -> list[str]:
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", certificate, "-keyout", key]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    return ["--tls-cert", certificate, "--tls-key", key]


def test_the_postgresql_port_requires_tls_and_binds_logins_to_it(server_options: list[str]) -> None:
    with psycopg.connect(sslmode="verify-full", sslrootcert=server_options[1], channel_binding="require") as connection:
        assert connection.execute("SELECT count(*) FROM coin").fetchall() == [(2,)]
    with pytest.raises(psycopg.OperationalError, match="only connections with TLS"):
        psycopg.connect(sslmode="disable")


def test_the_http_port_requires_tls_and_the_command_line_checks_it(server_options: list[str]) -> None:
    def sql(*options: str) -> tuple[int, str]:
        command = [os.environ["MARGINALIA"], "sql", "SELECT count(*) FROM coin", *options]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout

    assert sql("--tls-ca", server_options[1]) == (0, "count\n2\n")
    assert sql() == (3, "")
    assert sql("--url", os.environ["MARGINALIA_URL"].replace("https:", "http:")) == (3, "")


def test_a_worker_with_tls_serves_only_a_server_that_checks_it(server_options: list[str], tmp_path: Path) -> None:
    def start(*arguments: str) -> subprocess.Popen[str]:
        environment = os.environ | {"MARGINALIA_WORKER_SECRET": "secret"}
        command = [os.environ["MARGINALIA"], *arguments]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
        )
        processes.enter_context(process)
        processes.callback(process.kill)
        return process

    def first_line(process: subprocess.Popen[str], words: str) -> str:
        return next(line for line in process.stdout if words in line)

    with ExitStack() as processes:
        address = first_line(start("worker", "--listen", "127.0.0.1:0", *server_options), "working at").split()[-1]
        for state, trust in [("up", ["--worker-ca", server_options[1]]), ("down", [])]:
            ports = ["--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
            server = start("serve", "--data", str(tmp_path / state), *ports, "--workers", address, *trust)
            assert f"a worker is {state}" in first_line(server, "a worker is")
