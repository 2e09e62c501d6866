"""Splink, set up by the same rules for every set, with the comparisons that its tutorial uses for people."""

import itertools
import logging
import re
import time
from collections import Counter
from collections.abc import Hashable
from typing import Any

import pandas as pd
import splink.comparison_level_library as level
import splink.comparison_library as compare
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

from .records import Records, pairwise_f1

THRESHOLDS = [0.5, 0.9, 0.99]
MOST_BLOCKED_PAIRS = 20_000_000
# Training on a block that is larger than both of these takes its strangers for the matches.
CROWD_ROWS, CROWD_SHARE = 500, 0.05
# A column of long text has more words than this on average. Its levels are shares of words in common.
MOST_SHORT_WORDS = 4
SHARED_WORDS = [0.8, 0.5, 0.3, 0.15]


def words(values: "pd.Series[str]") -> "pd.Series[Any]":
    return values.map(lambda text: sorted(set(re.findall(r"\w+", text.lower()))) or None, na_action="ignore")


def rarest_shared_word(lists: "pd.Series[Any]") -> "pd.Series[Any]":
    """Long texts are seldom equal, so they are blocked by this."""
    counts = Counter(itertools.chain.from_iterable(lists.dropna()))
    return lists.map(
        lambda own: min((word for word in own if counts[word] > 1), key=counts.__getitem__, default=None),
        na_action="ignore",
    )


def comparison_of_words(name: str) -> object:
    shared = f"len(list_intersect({name}_l, {name}_r))"
    share = f"{shared} / (len({name}_l) + len({name}_r) - {shared})"
    similar = [level.CustomLevel(f"{share} >= {least}") for least in SHARED_WORDS]
    return compare.CustomComparison([level.NullLevel(name), *similar, level.ElseLevel()], name)


def comparison(values: "pd.Series[str]") -> object:
    name = str(values.name)
    if name == "dob":
        return compare.DateOfBirthComparison(name, input_is_string=True)
    if name == "email":
        return compare.EmailComparison(name)
    if name in ("first_name", "surname"):
        return compare.NameComparison(name)
    return compare.JaroWinklerAtThresholds(name, [0.9, 0.7]).configure(term_frequency_adjustments=True)


def blocking_rules(frame: pd.DataFrame, columns: list[str]) -> list[tuple[str, ...]]:
    """Each well-filled column, or each two of those that give too many pairs alone."""

    def is_fine(rule: tuple[str, ...]) -> bool:
        sizes = frame.groupby(list(rule)).size()
        is_cheap = (sizes**2).sum() / 2 <= min(MOST_BLOCKED_PAIRS, 200 * len(frame))
        return bool(is_cheap and sizes.max() <= max(CROWD_ROWS, CROWD_SHARE * len(frame)))

    filled = [column for column in columns if frame[column].notna().mean() > 0.6]
    coarse = [column for column in filled if not is_fine((column,))]
    return [(column,) for column in filled if column not in coarse] + [
        rule for rule in itertools.combinations(coarse, 2) if is_fine(rule)
    ]


def resolve(records: Records) -> tuple[float, float]:
    """The F1 at the best of three thresholds, and the CPU seconds from the rows to the clusters at one of them."""
    logging.disable(logging.WARNING)
    frame = pd.DataFrame(records.rows, columns=records.columns, dtype=object).replace("", None)
    frame["unique_id"] = range(len(frame))
    long = [column for column in records.columns if words(frame[column][:1000]).str.len().mean() > MOST_SHORT_WORDS]
    for column in long:
        frame[f"{column}_words"] = words(frame[column])
        frame[column] = rarest_shared_word(frame[f"{column}_words"])
    rules = blocking_rules(frame, records.columns)
    tables = [table for _, table in frame.groupby(pd.Series(records.sources or [0] * len(frame)))]
    settings = SettingsCreator(
        link_type="link_only" if records.sources else "dedupe_only",
        comparisons=[
            comparison_of_words(f"{column}_words") if column in long else comparison(frame[column])
            for column in records.columns
        ],
        blocking_rules_to_generate_predictions=[block_on(*rule) for rule in rules],
    )
    start = time.process_time()
    linker = Linker(tables, settings, DuckDBAPI(), input_table_aliases=[f"list_{at}" for at in range(len(tables))])
    keys = sorted({column for rule in rules for column in rule}, key=lambda column: -frame[column].nunique())[:3]
    strict = [block_on(*rule) for rule in itertools.combinations(keys, 2)]
    linker.training.estimate_probability_two_random_records_match(strict, recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=1)
    for rule in (rules[0], next(rule for rule in rules if not set(rule) & set(rules[0]))):
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(*rule))
    predictions = linker.inference.predict(threshold_match_probability=THRESHOLDS[0])

    def clusters(threshold: float) -> list[Hashable]:
        found = linker.clustering.cluster_pairwise_predictions_at_threshold(predictions, threshold)
        return list(found.as_pandas_dataframe().sort_values("unique_id")["cluster_id"])

    first = clusters(THRESHOLDS[0])
    elapsed = time.process_time() - start
    return max(pairwise_f1(records.truth, found) for found in [first, *map(clusters, THRESHOLDS[1:])]), elapsed
