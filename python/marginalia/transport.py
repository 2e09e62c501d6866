"""One request to a server. Each has a connection of its own, and closing that cancels the statement."""

import json
import secrets
import ssl
from base64 import b64encode
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from urllib.parse import unquote, urlsplit

from marginalia.errors import CANNOT_CONNECT, CONNECTION_FAILURE, Error
from marginalia.progress import Progress, shown

CONNECT_SECONDS = 10
PROGRESS_SECONDS = 2

Body = bytes | Iterable[bytes | memoryview]


@dataclass(frozen=True)
class Reply:
    headers: HTTPMessage
    body: bytes

    def texts(self, header: str) -> list[str]:
        return [unquote(value) for value in self.headers.get_all(header, [])]

    def text(self, header: str) -> str | None:
        return next(iter(self.texts(header)), None)


class Transport:
    def __init__(self, url: str, user: str, password: str, tls_ca: str | None, progress: bool) -> None:
        self.address = urlsplit(url)
        if self.address.scheme not in ("http", "https") or not self.address.hostname or "@" in url:
            raise ValueError("a server's URL should look like http://127.0.0.1:7433, with no password in it")
        self.url, self.shows_progress = url.rstrip("/"), progress
        self.tls = ssl.create_default_context(cafile=tls_ca) if self.address.scheme == "https" else None
        self.authorization = "Basic " + b64encode(f"{user}:{password}".encode()).decode()

    def post(self, path: str, body: Body, content_type: str) -> Reply:
        statement = secrets.token_hex(16)
        headers = {"Content-Type": content_type, "X-Statement-Id": statement}
        with shown(lambda: self._progress(statement), self.shows_progress):
            return self._request("POST", path, body, headers, timeout=None)

    def _progress(self, statement: str) -> Progress | None:
        with suppress(Error):
            report = json.loads(self._request("GET", f"/statements/{statement}", None, {}, PROGRESS_SECONDS).body)
            return Progress(report["task"], report["done"], report["total"])
        return None

    def _request(
        self, method: str, path: str, body: Body | None, headers: dict[str, str], timeout: float | None
    ) -> Reply:
        with closing(self._connect(timeout)) as connection:
            # A server that refuses a request may hang up before its end, and its reply says why.
            with suppress(ConnectionError, ssl.SSLError):
                headers = headers | {"Authorization": self.authorization}
                connection.request(method, self.address.path.rstrip("/") + path, body, headers)
            try:
                response = connection.getresponse()
                reply = Reply(response.headers, response.read())
            except (OSError, HTTPException) as cause:
                hint = "A write may or may not have been committed."
                raise Error(CONNECTION_FAILURE, f"lost the connection to {self.url}: {cause}", hint) from cause
        if response.status != 200:
            raise self._refusal(response.status, reply.body)
        return reply

    def _connect(self, timeout: float | None) -> HTTPConnection:
        host, patience = self.address.netloc, timeout or CONNECT_SECONDS
        connection = (
            HTTPSConnection(host, timeout=patience, context=self.tls)
            if self.tls
            else HTTPConnection(host, timeout=patience)
        )
        try:
            connection.connect()
        except OSError as cause:
            connection.close()
            raise Error(CANNOT_CONNECT, f"cannot connect to {self.url}: {cause}") from cause
        connection.sock.settimeout(timeout)
        return connection

    def _refusal(self, status: int, body: bytes) -> Error:
        try:
            error = json.loads(body)["error"]
            return Error(error["code"], error["message"], error["hint"], error.get("line"), error.get("column"))
        except (ValueError, LookupError, TypeError):
            return Error(CANNOT_CONNECT, f"{self.url} answered with status {status}, and not as Marginalia")
