import os
import subprocess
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
