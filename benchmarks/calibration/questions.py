"""Aggregates by group, asked of uncertain rows and of the true ones, and a record of how the intervals did."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..server import Server

LEVELS = [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
USUAL = LEVELS.index(0.9)


@dataclass(frozen=True)
class Question:
    """`rows` reads the table `{}`. With `top`, only the groups with the largest estimates are judged."""

    name: str
    key: str
    aggregate: str
    rows: str
    top: int | None = None

    def exact(self, server: Server, table: str) -> dict[str, float]:
        sql = f"SELECT ({self.key})::text, {self.aggregate} FROM {self.rows.replace('{}', table)} GROUP BY 1"
        return defaultdict(float, server.sql(sql)["rows"])

    def intervals(self, server: Server, table: str) -> dict[str, np.ndarray]:
        """For each group, the two ends at each level."""
        ends = ", ".join(f"credible({self.aggregate}, {(1 + side * it) / 2:.3f})" for it in LEVELS for side in (-1, 1))
        sql = f"""SELECT ({self.key})::text, expected({self.aggregate}) AS mean, {ends}
            FROM {self.rows.replace("{}", table)} GROUP BY 1 ORDER BY mean DESC LIMIT {self.top or "ALL"}"""
        rows = server.sql(sql)["rows"]
        return {key: np.array(figures[: 2 * len(LEVELS)], float).reshape(-1, 2) for key, _, *figures in rows}


class Record:
    """By question and method: whether each interval held the truth at each level, and its width at 90%."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.held: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
        self.widths: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, question: str, method: str, intervals: dict[str, np.ndarray], truth: dict[str, float]) -> None:
        for key, ends in intervals.items():
            self.held[question, method].append((ends[:, 0] <= truth[key]) & (truth[key] <= ends[:, 1]))
            self.widths[question, method][key].append(float(ends[USUAL, 1] - ends[USUAL, 0]))

    def ask(self, server: Server, question: Question, table: str, truth: dict[str, float]) -> None:
        found = question.intervals(server, table)
        missed = {} if question.top else {key: np.zeros((len(LEVELS), 2)) for key in truth}
        self.add(question.name, "ours", missed | found, truth)

    def coverage(self, question: str, method: str) -> np.ndarray:
        return np.array(np.mean(self.held[question, method], axis=0))

    def report(self) -> None:
        for question, method in self.held:
            ours, theirs = self.widths[question, "ours"], self.widths[question, method]
            ratios = [np.mean(ours[key]) / np.mean(theirs[key]) for key in theirs if np.mean(theirs[key]) > 0]
            width = f"{np.mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else ""
            coverage = self.coverage(question, method)
            figures = f"{coverage[USUAL]:.0%} | {coverage[-1]:.0%} | {'' if method == 'ours' else width}"
            print(f"| {self.name} | {question} | {method} | {figures} |", flush=True)
