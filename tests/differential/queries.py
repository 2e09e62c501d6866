"""Random statements. `{t:kind}` is an expression over `t`, and `{T}` a type that is the same throughout."""

import random
import re

from expressions import CHOICES, WORDS, Expressions
from tables import ROWS

PARTS = WORDS | {
    "join": ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"],
    "inner": ["JOIN", "LEFT JOIN"],
    "set": ["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"],
    "direction": ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"],
    "quantifier": ["ANY", "ALL"],
    "count": ["0", "1", "2", "3", "5"],
    "grouping": ["ROLLUP (k, ok)", "CUBE (k, ok)", "GROUPING SETS ((k), (ok, k), ())", "k, ROLLUP (ok)"],
    "rank": ["rank()", "dense_rank()", "percent_rank()", "cume_dist()", "count(*)"],
    "frame": [
        "",
        "ROWS 1 PRECEDING",
        "ROWS BETWEEN CURRENT ROW AND 2 FOLLOWING",
        "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING",
        "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
        "RANGE BETWEEN 3 PRECEDING AND 1 FOLLOWING",
        "GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
    ],
    "aggregate": [
        "count(*)",
        "count({t:any})",
        "count(DISTINCT {t:any})",
        "count(DISTINCT ({t:int}, {t:text}))",
        "sum(DISTINCT {t:exact})",
        "avg({t:exact}) FILTER (WHERE {t:boolean})",
        "array_agg({t:any} ORDER BY t.id)::text IS NULL",
        "array_agg({t:whole} ORDER BY t.id DESC)",
        "string_agg({t:text}, ',' ORDER BY {t:any}, t.id)",
        "array_agg(DISTINCT {t:text})",
        "string_agg(DISTINCT s, '/' ORDER BY s {direction})",
        "cardinality(array_agg(DISTINCT {t:any}))",
        "count(DISTINCT ARRAY[{t:any}])",
        "avg({t:exact})::text",
        "sum({t:numeric})::text",
        "round(regr_r2({t:smallint}, k)::numeric, 9)",
        "percentile_disc(ARRAY[0.25, NULL, 1]) WITHIN GROUP (ORDER BY {t:whole})",
        "variance({t:int})",
        "stddev(DISTINCT {t:smallint})",
        "round(stddev_pop({t:smallint}), 4)",
        "percentile_cont(0.3) WITHIN GROUP (ORDER BY {t:exact})",
        "percentile_disc(0.5) WITHIN GROUP (ORDER BY {t:text} {direction})",
        "mode() WITHIN GROUP (ORDER BY {t:int})",
        "{moving}",
        "{moving}",
        "{moving}",
    ],
    "moving": [
        "sum({t:exact})",
        "sum({t:interval})",
        "avg({t:whole})",
        "avg({t:interval})",
        "count({t:any})",
        "min({t:moment})",
        "max({t:number})",
        "max({t:text})",
        "min(justify_interval({t:interval}))",
        "bool_and({t:boolean})",
        "bool_or({t:boolean})",
    ],
}
STATEMENTS = """
SELECT id FROM t WHERE {t:boolean} AND {t:boolean}
SELECT id FROM t ORDER BY {t:any} {direction}, id LIMIT {count} OFFSET {count}
SELECT id FROM t ORDER BY ARRAY[k, {t:int}] {direction}, id
SELECT k FROM t ORDER BY k {direction} FETCH FIRST {count} ROWS WITH TIES
SELECT count(*), {aggregate} FROM t WHERE {t:boolean}
SELECT k, {aggregate}, {aggregate} FROM t GROUP BY k
SELECT min(id), {aggregate} FROM t GROUP BY {t:any} HAVING count(*) >= {count}
SELECT {t:whole} AS w, count(*) FROM t GROUP BY w ORDER BY w {direction}
SELECT k, ok, grouping(k, ok), {aggregate} FROM t WHERE {t:boolean} GROUP BY {grouping}
SELECT t.id, {t:text}, count(u.*) FROM t LEFT JOIN u ON u.k = t.k AND {tu:boolean} GROUP BY t.id
SELECT count(*) FROM (SELECT DISTINCT {t:any} AS x, k FROM t) x
SELECT v::text FROM (SELECT {t:exact} AS v FROM t UNION ALL SELECT {u:numeric} FROM u) x
SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, {t:any} {direction}, id
SELECT t.id, u.id FROM t {join} u ON {t:T} = {u:T} WHERE {tu:boolean} IS NOT FALSE
SELECT t.id, u.id FROM t {inner} u ON {tu:boolean}
SELECT t.id, u.id FROM t, u WHERE (t.k = u.k AND {tu:boolean}) OR (t.k = u.k AND {tu:boolean})
SELECT * FROM (SELECT id, k FROM t WHERE {t:boolean}) a {join} (SELECT {u:whole} AS k, s FROM u) b USING (k)
SELECT k, count(*) FROM (SELECT k FROM t) a NATURAL {join} (SELECT k + 1 AS k FROM u) b {join} (SELECT 3 AS k) c USING
  (k) GROUP BY k
SELECT count(*) FROM (SELECT {t:T} AS x FROM t {set} SELECT {u:T} FROM u) x
SELECT {t:whole}, k FROM t {set} SELECT {u:exact}, k FROM u {set} SELECT '1', NULL
SELECT id, {t:T} {not} IN (SELECT {u:T} FROM u WHERE {tu:boolean}) FROM t
SELECT id FROM t WHERE {t:T} {order} {quantifier} (SELECT {u:T} FROM u WHERE u.k = t.k)
SELECT id FROM t WHERE (k, {t:T}) {not} IN (SELECT k, {u:T} FROM u)
SELECT id FROM t WHERE {not} EXISTS (SELECT FROM u WHERE u.k = t.k AND {tu:boolean} OFFSET {count}) OR {t:boolean}
SELECT id, (SELECT {u:any} FROM u WHERE u.k = t.k ORDER BY {u:any}, u.id LIMIT 1) FROM t
SELECT id, (SELECT count(*) + max({u:whole}) FROM u WHERE {tu:boolean}) FROM t
SELECT id, ARRAY(SELECT u.id FROM u WHERE {tu:boolean} ORDER BY u.id {direction}) FROM t
SELECT t.id, x.* FROM t {inner} LATERAL (SELECT u.id, {tu:any} FROM u WHERE u.k = t.k ORDER BY u.id LIMIT {count}) x ON
  true
SELECT id, g FROM t {inner} generate_series({small}, t.k) g ON g <> 2
SELECT id, w, place FROM t, unnest(string_to_array({t:text}, ',')) WITH ORDINALITY x (w, place)
SELECT id, generate_series(1, k), unnest(ARRAY[{t:T}, {t:T}]) FROM t
SELECT id, {rank} OVER (PARTITION BY {t:boolean} ORDER BY {t:any} {direction}) FROM t
SELECT id, ntile({count}) OVER w, row_number() OVER w / 2, lag({t:T}, {small}, {t:T}) OVER w FROM t WINDOW w AS
  (PARTITION BY ok ORDER BY id)
SELECT id, first_value({t:any}) OVER w, nth_value({t:any}, 2) OVER w FROM t WINDOW w AS (ORDER BY id {direction}
  {frame})
SELECT id, {moving} OVER (w ORDER BY id {direction} {frame}) FROM t WINDOW w AS (PARTITION BY ok)
SELECT id, sum(k) OVER (ORDER BY k {direction} RANGE BETWEEN {count} PRECEDING AND CURRENT ROW) FROM t
SELECT k, count(*) * 100 / sum(count(*)) OVER (), rank() OVER (ORDER BY max({t:text})) FROM t GROUP BY k
WITH x AS (SELECT id, {t:T} AS v FROM t) SELECT a.id, b.id FROM x a JOIN x b ON a.v {comparison} b.v AND a.id < 4
WITH RECURSIVE r (n, v) AS (SELECT id, k * 1.0 FROM t WHERE {t:boolean} UNION SELECT n + 9, v * 1.5 FROM r WHERE n < 20)
  SELECT * FROM r
UPDATE t SET i = {t:number}, s = {t:moment}, ts = {t:moment} WHERE id <= {count} RETURNING id, i, s, ts
UPDATE t SET s = {t:numeric} WHERE id <= {count} RETURNING id, s
INSERT INTO u (id, s) SELECT id + 100, {t:any} FROM t WHERE id <= {count} RETURNING id, s
UPDATE t SET n = {t:number}, sm = {t:exact}, d = {t:moment} WHERE id = {count} RETURNING n, sm, d
DELETE FROM t WHERE {t:boolean} OR id IN (SELECT id FROM u a JOIN u b USING (id) WHERE a.k = {count}) RETURNING id
"""


def statement(choices: random.Random) -> str:
    if choices.random() < 0.6:
        # One row that fails would hide the rest, so few are read.
        first = choices.randint(1, ROWS["t"] - 2)
        value = Expressions(choices, ["t"]).of(
            choices.choice([*CHOICES["any"], "text", "boolean"]), choices.randint(1, 3)
        )
        return f"SELECT id, {value} FROM t WHERE id BETWEEN {first} AND {first + 2}"
    own = choices.choice(CHOICES["any"])

    def fill(form: str) -> str:
        return re.sub(r"\{(?:(\w+):)?(\w+)\}", part, form)

    def part(match: re.Match[str]) -> str:
        tables, name = match.groups()
        if not tables:
            return fill(choices.choice(PARTS[name]))
        return Expressions(choices, list(tables)).of(own if name == "T" else name, choices.randint(0, 1))

    return fill(choices.choice(STATEMENTS.replace("\n ", "").strip().splitlines()))
