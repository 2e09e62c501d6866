"""Two tables with a column of every stored type, and the values that the generator draws on."""

import random

# Each type's column, and literals that include its awkward values.
TYPES = {
    "smallint": ("sm", "0|1|-1|2|3|7|-12|200|32767|-32768"),
    "int": ("i", "0|1|-1|2|3|5|-7|10|100|46341|2147483647|-2147483648"),
    "bigint": ("b", "0|1|-1|2|10|-70|9000000000|9007199254740993|9223372036854775807"),
    "numeric": ("n", "0|0.5|-0.5|1.25|2.5|-3.75|0.1|19.99|1.005|100|12345678.901"),
    "real": ("r", "0|0.1|0.5|1.5|-2.5|3|16777216|1e10|1e-5"),
    "float8": ("f", "0|-0|0.1|0.5|2.5|-3.5|3|1e15|1e-5|123456.789|1e300|NaN|Infinity|-Infinity"),
    "text": ("s", "|a|A|ab|apple|Banana| a b |a_b%c|12|-3.5|x,y,,z|abcabc|ü€|it''s|a\\b|NULL"),
    "boolean": ("ok", "true|false"),
    "date": ("d", "2024-01-31|2024-02-29|1999-12-31|2000-01-01|2023-03-26|2021-01-03|1969-07-20|1500-06-15|9000-12-31"),
    "time": ("tm", "00:00|10:00|12:00|23:30:15.25|01:02:03|23:59:59.999999"),
    "timestamp": (
        "ts",
        "2024-01-31 10:30:15.5|2024-02-29 23:59:59|1999-12-31 00:00|2024-03-10 02:30|2024-11-03 01:30|"
        "1969-12-31 23:59:59.75|2300-01-01 12:00|2023-01-15 08:00",
    ),
    "timestamptz": (
        "tz",
        "2024-01-31 10:30:15+02|2024-02-29 23:59:59Z|2024-03-10 07:30+00|2024-11-03 06:30-05:30|"
        "1975-06-01 12:00 Europe/Paris|2500-07-01 00:00+00",
    ),
    "interval": (
        "iv",
        "0|1 day|24 hours|36 hours|1 month|30 days|-2 hours|1 year 2 mons -3 days 04:05:06.5|"
        "90 min|1.5 days|1 week ago|P1DT2H",
    ),
    "bytea": ("y", "\\x|\\x00ff|\\x41|abc|\\x616263"),
}
COLUMNS = {kind: column for kind, (column, _) in TYPES.items()}
LITERALS = {kind: literals.split("|") for kind, (_, literals) in TYPES.items()}
ROWS = {"t": 24, "u": 9}


def setup(seed: int) -> str:
    choices = random.Random(seed)
    declared = ", ".join(f"{name} {'numeric(12,3)' if kind == 'numeric' else kind}" for kind, name in COLUMNS.items())

    def cell(literals: list[str]) -> str:
        return "NULL" if choices.random() < 0.15 else f"'{choices.choice(literals)}'"

    statements = []
    for table, count in ROWS.items():
        rows = [
            f"({row}, {cell(list('12345'))}, {', '.join(map(cell, LITERALS.values()))})" for row in range(1, count + 1)
        ]
        statements.append(f"CREATE TABLE {table} (id int PRIMARY KEY, k int, {declared})")
        statements.append(f"INSERT INTO {table} VALUES {', '.join(rows)}")
    return "; ".join(statements)
