"""What can go wrong, and what deserves a warning."""

from dataclasses import dataclass

CANNOT_CONNECT = "08001"
CONNECTION_CLOSED = "08003"
CONNECTION_FAILURE = "08006"


@dataclass(eq=False)
class Error(Exception):
    """A refusal by the server, or a failure to reach it. `line` and `column` are a place in the SQL, from 1."""

    sqlstate: str
    message: str
    hint: str | None = None
    line: int | None = None
    column: int | None = None

    def __post_init__(self) -> None:
        # These are what `pickle` calls the class with.
        self.args = (self.sqlstate, self.message)

    def __str__(self) -> str:
        place = f" at line {self.line}, column {self.column}" if self.line else ""
        hint = f"\nhint: {self.hint}" if self.hint else ""
        return f"{self.message} [{self.sqlstate}]{place}{hint}"


class DatabaseWarning(UserWarning):
    """A statement succeeded, but perhaps not as was meant."""


class ConvergenceWarning(DatabaseWarning):
    """An answer may be further off than its `std_error` says."""
