"""Random, well-typed expressions. In a form, `{kind}` stands for an expression of that kind."""

import random
import re

from tables import COLUMNS, LITERALS

# Kinds that stand for any one of several.
CHOICES = {
    "whole": ["smallint", "int", "int", "bigint"],
    "exact": ["int", "bigint", "numeric", "numeric"],
    "number": ["smallint", "int", "bigint", "numeric", "real", "float8"],
    "moment": ["date", "timestamp", "timestamptz"],
    "any": list(COLUMNS),
}
WORDS = {
    "arithmetic": ["+", "+", "-", "-", "*", "*", "/"],
    "comparison": ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "order": ["=", "<>", "<", "<=", ">", ">="],
    "not": ["", "NOT"],
    "small": ["-2", "-1", "0", "1", "1", "2", "2", "3", "5"],
    "exponent": ["0.5", "1.5", "-0.25"],
    "field": ["year", "month", "day", "dow", "isodow", "doy", "week", "quarter", "isoyear", "century", "epoch"],
    "clock": ["hour", "minute", "second", "milliseconds", "microseconds", "epoch"],
    "unit": ["second", "minute", "hour", "day", "week", "month", "quarter", "year", "decade", "century"],
    "zone": ["UTC", "America/New_York", "Asia/Kolkata", "Europe/London", "Australia/Lord_Howe"],
    "like": ["a%", "%a%", "_", "a\\_b%", "%", "", "%\\%%", "_a_a%", "A%", "%\\\\%"],
    "regex": [
        "a",
        "^a",
        "b$",
        "a|ab",
        "(a)(b)?",
        "[a-c]+",
        "[0-9]+",
        ".",
        "a*",
        "\\s",
        "\\yb",
        "(an)+",
        "[^a]{2}",
        ",",
        "a.*?",
        "(a|ab)(c|bca)?(.*)",
        "(?:(a)|(.))*",
        "(.*?)([b,])",
    ],
    "similar": ["a%", "%(b|p)%", "[a-z]+", "_", "a.b", "(abc){2}"],
    "template": [
        "YYYY-MM",
        "DD Mon YYYY",
        "FMDay, FMDDth Month",
        "HH24:MI:SS.MS",
        "HH12 AM",
        "IYYY-IW",
        '"Q"Q YY',
        "DDD D WW W",
        "TMMonth TMDD TZ OF",
    ],
    "digits": ["999", "9999.99", "FM9990.00", "0000", "9,999,999.9", "FM999.99", "$990.0%"],
}

# For every type, with `{T}` for that type.
GENERIC = """
coalesce({T}, {T}) ; nullif({T}, {T}) ; greatest({T}, {T}) ; least({T}, {T}, {T})
CASE WHEN {boolean} THEN {T} ELSE {T} END ; CASE {int} WHEN 1 THEN {T} WHEN {whole} THEN {T} END
(ARRAY[{T}, {T}])[{small}] ; coalesce({T}, {quoted})
"""
TESTS = """
{T} {comparison} {T} ; {T} {comparison} {quoted} ; {T} IS {not} NULL ; {T} {not} BETWEEN {T} AND {T}
{T} {not} IN ({T}, {T}) ; {T} {not} IN ({quoted}, {quoted}, NULL) ; {T} {not} IN ({quoted}, {quoted})
{T} {order} ANY (ARRAY[{T}, {T}]) ; {T} {order} ALL (ARRAY[{T}, {T}]) ; ({T}, {int}) {order} ({T}, {int})
ARRAY[{T}, {T}] @> ARRAY[{T}] ; ARRAY[{T}, {T}] {comparison} ARRAY[{T}, {T}]
ARRAY[{int}, {int}] {order} ARRAY[{int}, {whole}::int]
"""
FORMS = {
    "smallint": """
        {smallint} {arithmetic} {smallint} ; {number}::smallint ; abs({smallint}) ; - {smallint}
        {smallint} & {smallint}
    """,
    "int": """
        {int} {arithmetic} {int} ; {int} {arithmetic} {smallint} ; {int} % {int} ; {number}::int ; {boolean}::int
        - {int} ; {int} {arithmetic} {int} {arithmetic} {int} ; {int} # {int} ; {int} << {small}
        {int} | {int} + {small} ; ~ {int} ; length({text}) ; strpos({text}, {text}) ; position({text} in {text})
        ascii({text}) ; octet_length({text}) ; abs({int}) ; length({bytea}) ; {date} - {date} ; gcd({int}, {int})
        regexp_count({text}, '{regex}') ; {text}::int ; mod({int}, {int}) ; cardinality(string_to_array({text}, ','))
        array_position(ARRAY[{int}, {int}], {int}) ; num_nulls({any}, {any}) ; width_bucket({numeric}, 0, 10, 5)
        regexp_instr({text}, '{regex}') ; scale({numeric}) ; min_scale({numeric})
    """,
    "bigint": """
        {bigint} {arithmetic} {whole} ; {whole} % {bigint} ; {number}::bigint ; - {bigint} ; abs({bigint})
        {bigint} >> {small}
    """,
    "numeric": """
        {numeric} {arithmetic} {exact} ; {exact} {arithmetic} {numeric} ; {exact} % {numeric} ; {number}::numeric
        - {numeric} ; {number}::numeric(8,2) ; round({numeric}) ; round({exact}, {small}) ; trunc({numeric}, {small})
        floor({numeric}) ; ceil({numeric}) ; abs({numeric}) ; sign({numeric}) ; div({exact}, {exact}) ; sqrt({numeric})
        coalesce({exact}, {numeric}) ; extract({field} from {moment}) ; extract({clock} from {timestamp})
        extract({clock} from {time}) ; power({numeric}, {exponent}) ; extract({clock} from {interval})
        extract({field} from {interval}) ; greatest({exact}, {numeric}) ; round({numeric}, 10)
    """,
    "real": """
        {real} {arithmetic} {real} ; {number}::real ; abs({real}) ; coalesce({whole}, {real})
    """,
    "float8": """
        {float8} {arithmetic} {number} ; {number} {arithmetic} {float8} ; {real} {arithmetic} {exact} ; {number}::float
        - {float8} ; round({float8}) ; floor({whole}) ; ceil({float8}) ; trunc({real}) ; sqrt({float8})
        sign({float8}) ; {whole} ^ {small} ; - 2 ^ {small} ; date_part('{field}', {moment}) ; round(cbrt({whole}))
        date_part('{clock}', {interval}) ; {text}::float8 ; atan({float8}) ; degrees({float8})
        coalesce({number}, {float8})
    """,
    "text": """
        {text} || {text} ; {text} || {whole} ; {text} || {small} + {small} ; {boolean} || {text} ; {moment}::text
        {interval}::text ; {time}::text ; {real}::text ; {bytea}::text ; {boolean}::text ; {whole}::text
        {text}::varchar(2) ; {float8}::text ; {number}::numeric(12,2)::text ; concat({text}, {boolean}, {moment})
        concat_ws({text}, {whole}, {text}) ; md5({text}) ; substr({text}, {small})
        substring({text} from {small} for {small}) ; left({text}, {small}) ; right({text}, {small}) ; trim({text})
        trim(leading 'a' from {text}) ; rtrim({text}, {text}) ; lpad({text}, {small}, {text}) ; rpad({text}, 7)
        repeat({text}, {small}) ; reverse({text}) ; replace({text}, {text}, {text}) ; translate({text}, 'abc', 'x')
        split_part({text}, ',', {small}) ; overlay({text} placing {text} from {small}) ; quote_literal({text})
        to_hex({int}) ; upper({text}) ; lower({text}) ; initcap({text}) ; format('%s-%5s-%L', {whole}, {text}, {text})
        encode({bytea}, 'base64') ; regexp_replace({text}, '{regex}', '<\\&\\1>', 'g')
        regexp_replace({text}, '{regex}', '$1') ; substring({text} from '{regex}')
        regexp_match({text}, '{regex}')::text ; regexp_split_to_array({text}, '{regex}')::text
        string_to_array({text}, {text})::text ; array_to_string(ARRAY[{boolean}, {boolean}], '/', '?')
        (ARRAY[{text}] || {text})::text ; ARRAY[{moment}, NULL]::text ; array_remove(ARRAY[{int}, {int}], {int})::text
        {numeric}::text ; concat({exact}, {numeric}) ; ({exact} / {numeric})::text ; to_char({number}, '{digits}')
        quote_nullable({any}) ; trim(leading {text}, 'a') ; regexp_substr({text}, '{regex}', 1, 2)
        (ARRAY[{int}, 2, 3])[{small}:{small}]::text ; to_char({moment}, '{template}') ; to_char({exact}, '{digits}')
    """,
    "boolean": """
        {boolean} AND {boolean} ; {boolean} OR {boolean} ; NOT {boolean} ; {boolean} OR NOT {boolean} AND {boolean}
        {boolean} IS {not} TRUE ; {boolean} IS {not} FALSE ; {boolean} IS {not} UNKNOWN ; {int} = {int} IS NULL
        {int}::boolean ; {number} {comparison} {number} ; {number} {not} IN ({number}, {number})
        {moment} {comparison} {moment} ; {text} {not} LIKE '{like}' ; {text} ILIKE '{like}'
        {text} LIKE {text} ESCAPE '!' ; {text} LIKE ANY (ARRAY['{like}', {text}]) ; {text} ~ '{regex}'
        {text} !~* '{regex}' ; {text} {not} SIMILAR TO '{similar}' ; starts_with({text}, {text})
        ({int}, {text}) {not} IN (({int}, {text}), (1, 'a')) ; ({int}, {text}) IS {not} NULL
        {int} = ANY ('{{1,2,NULL}}') ; {int} IS DISTINCT FROM {int} AND {boolean} ; {int} ISNULL ; {int} NOTNULL
    """,
    "date": """
        {date} + {int} ; {date} - {smallint} ; {moment}::date ; make_date(2024, {small}, 29) ; {date}::text::date
        to_date(to_char({date}, 'DD/MM/YYYY'), 'DD/MM/YYYY')
    """,
    "time": """
        {time} + {interval} ; {time} - {interval} ; {timestamp}::time ; {interval}::time
    """,
    "timestamp": """
        {timestamp} + {interval} ; {timestamp} - {interval} ; {date} + {interval} ; {date} + {time}
        {moment}::timestamp ; date_trunc('{unit}', {timestamp}) ; {timestamptz} AT TIME ZONE '{zone}'
        {timestamptz}::text::timestamp ; {moment}::timestamp(0) ; date_bin('90 min', {timestamp}, '2001-01-01')
    """,
    "timestamptz": """
        {timestamptz} + {interval} ; {timestamp} AT TIME ZONE '{zone}' ; date_trunc('{unit}', {date})
        {moment}::timestamptz ; date_trunc('{unit}', {timestamptz}, '{zone}') ; to_timestamp({int})
        coalesce({moment}, {timestamptz})
    """,
    "interval": """
        {interval} + {interval} ; {interval} - {interval} ; - {interval} ; {interval} * {small} ; {interval} / {small}
        {interval} * 0.25 ; {timestamp} - {moment} ; {time} - {time} ; age({moment}, {moment})
        justify_hours({interval}) ; justify_interval({interval}) ; date_trunc('{unit}', {interval})
        make_interval(days => {small}, secs => 1.5) ; {interval}::text::interval
    """,
    "bytea": """
        {bytea} || {bytea} ; substr({bytea}, {small}, 2) ; sha256({bytea}) ; decode(encode({bytea}, 'hex'), 'hex')
    """,
}


def forms(table: str) -> list[str]:
    return [form.strip() for form in re.split("[;\n]", table) if form.strip()]


class Expressions:
    def __init__(self, choices: random.Random, tables: list[str]) -> None:
        self.choices, self.tables = choices, tables

    def fill(self, form: str, depth: int, own: str = "") -> str:
        def part(match: re.Match[str]) -> str:
            name = match[1]
            if name in WORDS:
                return self.choices.choice(WORDS[name])
            if name == "quoted":
                return f"'{self.choices.choice(LITERALS[own])}'"
            return self.of(own if name == "T" else name, depth)

        return re.sub(r"(?<!\{)\{([a-zT]\w*)\}", part, form).replace("{{", "{").replace("}}", "}")

    def of(self, kind: str, depth: int) -> str:
        pick = self.choices.choice
        kind = pick(CHOICES.get(kind, [kind]))
        if depth == 0 or self.choices.random() < 0.2:
            return self.leaf(kind)
        if kind == "boolean" and self.choices.random() < 0.5:
            return f"({self.fill(pick(forms(TESTS)), depth - 1, pick(CHOICES['any']))})"
        return f"({self.fill(pick(forms(GENERIC if self.choices.random() < 0.15 else FORMS[kind])), depth - 1, kind)})"

    def leaf(self, kind: str) -> str:
        chance, literal = self.choices.random(), self.choices.choice(LITERALS[kind])
        if chance < 0.6:
            return f"{self.choices.choice(self.tables)}.{COLUMNS[kind]}"
        if chance < 0.63:
            return f"NULL::{kind}"
        is_bare = kind in ("int", "boolean") or (kind == "numeric" and "." in literal)
        return f"({literal})" if is_bare else f"'{literal}'::{kind}"
