"""A bar on standard error for a statement that takes a while."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tqdm import tqdm

INTERVAL_SECONDS = 0.3


class Progress(NamedTuple):
    task: str
    done: int
    total: int
    """0 if it is not known."""


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def shown(ask: Callable[[], Progress | None], is_wanted: bool) -> Iterator[None]:
    """Asks from another thread, so that this one is free to wait for the reply and to hear Ctrl-C."""
    if not is_wanted:
        yield
        return
    finished = threading.Event()
    thread = threading.Thread(target=_draw, args=(ask, finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _draw(ask: Callable[[], Progress | None], finished: threading.Event) -> None:
    if finished.wait(INTERVAL_SECONDS):
        return
    with tqdm(desc="running", leave=False, bar_format="{desc} {elapsed}") as bar:
        while not finished.is_set():
            if progress := ask():
                bar.desc, bar.n, bar.total = progress
                bar.bar_format = "{l_bar}{bar:30}| {elapsed}" if progress.total else "{desc} {elapsed}"
            bar.refresh()
            finished.wait(INTERVAL_SECONDS)
