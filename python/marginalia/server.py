"""A server of this process's own: on loopback, behind a random password, and gone when the process is."""

import os
import secrets
import subprocess
import tempfile
import threading
from importlib import metadata
from pathlib import Path

from marginalia.errors import CANNOT_CONNECT, Error

ANY_PORT = "127.0.0.1:0"


class Server:
    def __init__(self, folder: Path, options: list[str]) -> None:
        self.options, self.users = options, 0
        self.password = secrets.token_urlsafe(32)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        command = [binary(), "serve", f"--data={folder}", f"--http={ANY_PORT}", f"--pg={ANY_PORT}"]
        # Other users can read a command line, but not an environment.
        environment = os.environ | {"MARGINALIA_PASSWORD": self.password, "MARGINALIA_READER_PASSWORD": ""}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            self.process = subprocess.Popen(
                [*command, f"--parent={os.getpid()}", *options],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                errors="replace",
                # Ctrl-C goes to a whole process group, and should cancel only the statement.
                start_new_session=True,
            )
            try:
                lines = (line.split() for line in self.process.stdout or ())
                self.url = next((words[-1] for words in lines if words[:1] == ["HTTP"]), "")
                if not self.url:
                    log.seek(0)
                    raise Error(CANNOT_CONNECT, f"the server did not start: {log.read().strip()}")
            except BaseException:
                self.stop()
                raise

    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        """Returns once the folder is free. In a forked process, whose child the server is not, it does nothing."""
        with self.process:
            self.process.terminate()


# One server at a time can open a folder, and a notebook's cell may run twice. So connections share it.
_servers: dict[Path, Server] = {}
# The garbage collector may call `release` on a thread that is within `acquire`.
_lock = threading.RLock()


def acquire(folder: Path, options: list[str]) -> Server:
    with _lock:
        server = _servers.get(folder)
        if server is None or not server.is_running():
            server = _servers[folder] = Server(folder, options)
        if server.options != options:
            raise Error(CANNOT_CONNECT, f"{folder} is open with other options", "Close that connection first.")
        server.users += 1
        return server


def release(server: Server) -> None:
    with _lock:
        server.users -= 1
        if server.users == 0:
            server.stop()


def binary() -> str:
    """The wheel's own, wherever the installer put it. That folder need not be on the PATH."""
    scripts = (file for file in metadata.files("marginalia") or () if file.name == "marginalia")
    return str(next(scripts).locate())
