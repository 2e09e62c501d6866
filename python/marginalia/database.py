"""A connection, and what can be asked of it."""

import json
import os
import warnings
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode

import pyarrow as pa

from marginalia import intervals, parameters, server, upload
from marginalia.answer import Answer
from marginalia.errors import CONNECTION_CLOSED, ConvergenceWarning, DatabaseWarning, Error
from marginalia.progress import is_watched
from marginalia.transport import Body, Reply, Transport
from marginalia.upload import FilePath, Loaded, Source

OWNER = "marginalia"

Setting = bool | int | float | str
Names = str | Sequence[str]


def connect(
    where: FilePath,
    *,
    user: str = OWNER,
    password: str | None = None,
    tls_ca: FilePath | None = None,
    progress: bool | None = None,
    **options: int | FilePath,
) -> "Database":
    """Opens a data folder, which is created if it is missing, or reaches the server at a URL.

    `user`, `password` (by default MARGINALIA_PASSWORD) and `tls_ca` are for a URL. `options` are for a folder, and are
    those of `marginalia serve`, such as `memory_mib`. Progress is shown by default on a terminal and in a notebook.
    """
    progress = is_watched() if progress is None else progress
    if isinstance(where, str) and "://" in where:
        if options:
            raise TypeError(f"{', '.join(options)} can be given only with a folder")
        password = os.environ.get("MARGINALIA_PASSWORD", "") if password is None else password
        authority = None if tls_ca is None else os.fspath(tls_ca)
        database = Database(Transport(where, user, password, authority, progress), None)
        # So that a wrong address or password is refused here.
        database.sql("")
        return database
    if (user, password, tls_ca) != (OWNER, None, None):
        raise TypeError("user, password and tls_ca can be given only with a URL")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sorted(options.items())]
    own = server.acquire(Path(where).expanduser().resolve(), flags)
    return Database(Transport(own.url, OWNER, own.password, None, progress), own)


class Database:
    """Made by `connect`. Each call is one transaction, which Ctrl-C cancels. Threads may share it."""

    def __init__(self, transport: Transport, own: server.Server | None) -> None:
        self.url = transport.url
        self.password = own.password if own else None
        """That of its own server, for the console at `url`."""
        self.settings: dict[str, Setting] = {}
        """For every statement, such as `tolerance`."""
        self._transport = transport
        self._release = weakref.finalize(self, lambda: server.release(own) if own else None)

    def sql(self, sql: str, /, *params: object, **settings: Setting) -> Answer:
        """Runs statements, and gives the last one's result. `params` are `$1`, `$2` and so on."""
        chosen = {name: parameters.encode(value) for name, value in (self.settings | settings).items()}
        request = {"sql": sql, "params": parameters.encode(params), "settings": chosen}
        reply = self._post("/sql?format=arrow", json.dumps(request).encode(), "application/json")
        worlds = reply.text("X-Worlds")
        answer = Answer(
            intervals.as_durations(pa.ipc.open_stream(reply.body).read_all()),
            worlds=None if worlds is None else int(worlds),
            converged=reply.text("X-Converged") == "true",
            calibration=reply.text("X-Calibration"),
            command=reply.text("X-Command"),
            notices=reply.texts("X-Notice"),
        )
        cautions = [DatabaseWarning(message) for message in reply.texts("X-Warning")]
        if not answer.converged:
            cautions[-1:] = [ConvergenceWarning(answer.notices[-1])]
        if answer.command == "SET":
            cautions.append(DatabaseWarning("SET lasts only to the end of this call: use Database.settings"))
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        return answer

    def load(
        self,
        table: str,
        source: Source,
        *,
        key: Names | None = None,
        replace: bool = False,
        dry_run: bool = False,
        format: str | None = None,
        encoding: str | None = None,
        null: str | None = None,
        header: bool | int | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        text: Names | None = None,
        labels: Names | None = None,
    ) -> Loaded:
        """Appends a frame, a file, a folder or several paths to a table, which is created if it is missing.

        The options are those of `marginalia load`.
        """
        options = {
            "create": True,
            "key": key,
            "replace": replace,
            "dry_run": dry_run,
            "format": format,
            "encoding": encoding,
            "null": null,
            "header": header,
            "decimal": decimal,
            "sheet": sheet,
            "text": text,
            "labels": labels,
        }
        query = urlencode({name: _spelled(value) for name, value in options.items() if value is not None})
        content_type, body = upload.form(source)
        loaded = json.loads(self._post(f"/tables/{quote(table, safe='')}/rows?{query}", body, content_type).body)
        return Loaded(loaded["rows"], loaded["evidence"], loaded["created"], loaded["notices"])

    def close(self) -> None:
        """Stops the folder's server, unless another connection of this process has it."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<marginalia.Database at {self.url}>"

    def _post(self, path: str, body: Body, content_type: str) -> Reply:
        if not self._release.alive:
            raise Error(CONNECTION_CLOSED, "the connection is closed")
        return self._transport.post(path, body, content_type)


def _spelled(option: int | Names) -> str:
    if isinstance(option, int):
        return json.dumps(option)
    return option if isinstance(option, str) else ",".join(option)
