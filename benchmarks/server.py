"""The release binary on a fresh data folder, and its three interfaces."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

BINARY = os.environ.get("MARGINALIA", str(Path(__file__).parents[1] / "target/release/marginalia"))
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server:
    def __init__(self, *options: str) -> None:
        self.options = options

    def __enter__(self) -> "Server":
        self.folder = tempfile.TemporaryDirectory()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.folder.cleanup()

    def start(self) -> None:
        command = [BINARY, "serve", "--data", self.folder.name, "--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [*command, *self.options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        addresses: dict[str, str] = {}
        for line in self.process.stdout or []:
            addresses |= {scheme: url for url, scheme in re.findall(r"((http|postgresql)://\S+)", line)}
            if len(addresses) == 2:
                break
        self.url, self.postgres_url = addresses["http"].rstrip("/"), addresses["postgresql"]

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def request(self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
        try:
            with LOOPBACK.open(urllib.request.Request(self.url + path, body, headers or {})) as reply:
                return bytes(reply.read())
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode()) from None

    def raw(self, sql: str, **settings: float | str) -> bytes:
        body = json.dumps({"sql": sql, "settings": settings}).encode()
        return self.request("/sql", body, {"Content-Type": "application/json"})

    def sql(self, sql: str, **settings: float | str) -> dict[str, Any]:
        return dict(json.loads(self.raw(sql, **settings)))

    def load(self, table: str, data: bytes, form: str = "csv") -> None:
        self.request(
            f"/tables/{table}/rows?format={form}&create=true", data, {"Content-Type": "application/octet-stream"}
        )

    def psql(self, sql: str) -> None:
        subprocess.run(
            ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.postgres_url, "-c", sql],
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def command_line(self, sql: str) -> None:
        subprocess.run([BINARY, "sql", "--url", self.url, sql], stdout=subprocess.DEVNULL, check=True)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process.pid)

    def peak_gib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 2**20
