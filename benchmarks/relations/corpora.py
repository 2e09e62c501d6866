"""Corpora of entity pairs in sentences, each with its true relation."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..entities.corpora import text


class Pair(NamedTuple):
    head: str
    tail: str
    prefix: str
    infix: str
    suffix: str
    head_first: bool
    truth: str


def cut(words: list[str], head: tuple[str, list[int]], tail: tuple[str, list[int]], truth: str) -> Pair:
    """An entity is its id and the half-open range of its words."""
    first, second = sorted([head[1], tail[1]])
    prefix, infix, suffix = map(" ".join, [words[: first[0]], words[first[1] : second[0]], words[second[1] :]])
    return Pair(head[0], tail[0], prefix, infix, suffix, head[1] < tail[1], truth)


def fewrel(data: Path) -> list[Pair]:
    """Of an entity's mentions, the first is blanked."""
    pairs = []
    for truth, rows in json.loads(text(data / "fewrel/val_wiki.json")).items():
        for row in rows:
            head, tail = [(key, [mentions[0][0], mentions[0][-1] + 1]) for _, key, mentions in (row["h"], row["t"])]
            pairs.append(cut(row["tokens"], head, tail, truth))
    return pairs


def docred(data: Path) -> list[Pair]:
    """Entities with one relation, among the 16 commonest, in the sentence where they are nearest. An id is a name."""
    pairs = []
    for document in (
        it for part in ["dev", "test"] for it in json.loads(text(data / f"re-docred/{part}_revised.json"))
    ):
        facts = defaultdict(list)
        for label in document["labels"]:
            facts[label["h"], label["t"]].append(label["r"])
        for entities, truths in facts.items():
            heads, tails = (document["vertexSet"][entity] for entity in entities)
            meetings = [
                (abs(a["pos"][0] - b["pos"][0]), a["sent_id"], a["pos"], b["pos"])
                for a in heads
                for b in tails
                if a["sent_id"] == b["sent_id"] and (a["pos"][1] <= b["pos"][0] or b["pos"][1] <= a["pos"][0])
            ]
            if meetings and len(truths) == 1:
                _, sentence, head, tail = min(meetings)
                names = heads[0]["name"].lower(), tails[0]["name"].lower()
                pairs.append(cut(document["sents"][sentence], (names[0], head), (names[1], tail), truths[0]))
    common = dict(Counter(pair.truth for pair in pairs).most_common(16))
    return [pair for pair in pairs if pair.truth in common]


# The kinds of each relation's head and tail, and ways to say it. After "<", the tail comes first.
PLANTED = [
    ("person", "firm", ["works for", "is employed by", "<hired"]),
    ("person", "firm", ["founded", "<was started by", "set up"]),
    ("person", "city", ["was born in", "<is the birthplace of", "is a native of"]),
    ("firm", "city", ["is based in", "has its headquarters in", "<is home to"]),
    ("person", "person", ["married", "is the spouse of", "wed"]),
    ("firm", "firm", ["bought", "took over", "<was acquired by"]),
]
PREFIXES = ["", "Yesterday ,", "Reports say that", "As we know ,", "In 1990 ,", "It seems that"]
SUFFIXES = [".", ", sources said .", "last year .", ", according to the paper .", "long ago ."]


def planted(_: Path) -> list[Pair]:
    """2,000 sentences, which tell 25 facts of each relation about 30 entities of each kind."""
    chance = random.Random(7)
    facts = [
        (f"{head}{chance.randrange(30)}", f"{tail}{chance.randrange(30)}", ways)
        for head, tail, ways in PLANTED
        for _ in range(25)
    ]
    pairs = []
    for head, tail, ways in chance.choices(facts, k=2000):
        prefix, way, suffix = map(chance.choice, [PREFIXES, ways, SUFFIXES])
        pairs.append(Pair(head, tail, prefix, way.lstrip("<"), suffix, not way.startswith("<"), ways[0]))
    return pairs


SETS: dict[str, Callable[[Path], list[Pair]]] = {"fewrel": fewrel, "re-docred": docred, "planted": planted}
