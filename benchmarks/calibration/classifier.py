"""A weak classifier's scores, calibrated on random rows."""

import csv
import random
from pathlib import Path

import numpy as np

from ..entities.corpora import text
from ..server import Server
from . import baseline
from .questions import LEVELS, Question, Record

SAMPLE = 200
TOTAL = Question("total", "class", "count(*)", "{}")
GROUP = Question("group", "style::text || ' ' || class::text", "count(*)", "{}")


def table(header: str, rows: list[tuple[object, ...]]) -> bytes:
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode()


def run(path: Path, repeats: int, rng: random.Random) -> Record:
    """The file has a group, the true class, and the probability of each class."""
    rows = [*csv.reader(text(path).splitlines())][1:]
    styles = np.unique([row[0] for row in rows], return_inverse=True)[1]
    truth, guess = np.array([int(row[1]) for row in rows]), np.array([row[2:] for row in rows], float)
    classes, record = range(guess.shape[1]), Record(path.name.split(".")[0])
    with Server() as server:
        server.sql(f"CREATE TABLE item (id INT PRIMARY KEY, style INT, class INT UNCERTAIN {tuple(classes)})")
        server.load("item", table("id,style", [*enumerate(styles)]))
        server.load("gold", table("id,style,class", [*zip(range(len(rows)), styles, truth, strict=True)]))
        server.load("guess", table("id,value,p", [(*place, p) for place, p in np.ndenumerate(guess)]))
        server.sql("CREATE MODEL m ON item (class) USING scores WITH (source = 'guess')")
        totals, groups = TOTAL.exact(server, "gold"), GROUP.exact(server, "gold")
        for question, true in [(TOTAL, totals), (GROUP, groups)]:
            best = question.exact(server, "likeliest_world('item')")
            record.add(question.name, "best guess", {key: np.full((len(LEVELS), 2), best[key]) for key in true}, true)
        server.sql("ALTER TABLE item ADD COLUMN truth INT")
        server.sql("UPDATE item SET truth = gold.class FROM gold WHERE gold.id = item.id")
        for _ in range(repeats):
            sample = rng.sample(range(len(rows)), SAMPLE)
            is_sampled = np.isin(np.arange(len(rows)), sample)
            server.sql(f"CALIBRATE item SET class = truth WHERE id IN {tuple(sample)}")
            record.ask(server, TOTAL, "item", totals)
            record.ask(server, GROUP, "item", groups)
            theirs = {str(it): baseline.total(truth == it, guess[:, it], is_sampled) for it in classes}
            record.add("total", "PPI++", theirs, totals)
            for style in np.unique(styles):
                own = styles == style
                theirs = {
                    f"{style} {it}": baseline.total(truth[own] == it, guess[own, it], is_sampled[own]) for it in classes
                }
                record.add("group", "PPI++", theirs, groups)
    return record
