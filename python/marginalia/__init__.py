"""A client of Marginalia, the probabilistic database, with the server inside.

>>> with marginalia.connect("notes.db") as db:
...     db.load("article", frame, key="id")
...     db.sql("SELECT count(*) FROM article WHERE outlet = $1", "ips").to_pandas()
"""

from marginalia.answer import Answer
from marginalia.database import Database, connect
from marginalia.errors import ConvergenceWarning, DatabaseWarning, Error
from marginalia.upload import Loaded

__all__ = ["Answer", "ConvergenceWarning", "Database", "DatabaseWarning", "Error", "Loaded", "connect"]
