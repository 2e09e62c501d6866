//! The query behind `relation_summary`. A row counts for its likeliest relation, under all factors and evidence.

use itertools::Itertools;
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};

use super::pairs::Pairs;

const PHRASES: usize = 5;
const WORDS: usize = 8;
const EXAMPLES: usize = 5;
const LONGEST_TEXT: usize = 80;

pub fn sql(pairs: &Pairs, column: &str, names: &str) -> String {
    let [head, tail] =
        pairs.entities.map(|it| format!("left(TRY_CAST({} AS TEXT), {LONGEST_TEXT})", quote_identifier(it)));
    let (table, sentence, keys) = (quote_table(&pairs.table.name), pairs.sentence(), pairs.key_list());
    let same_row = pairs.keys.iter().map(|key| format!("m.{0} = t.{0}", quote_identifier(key))).join(" AND ");
    let marginals = format!("marginals({}, {})", quote_literal(&pairs.table.name), quote_literal(column));
    let infix = format!(r##"trim(left(lower("#infix"), {LONGEST_TEXT}))"##);
    let phrase = format!(
        r##"CASE WHEN "#head_first" THEN concat_ws(' ', 'HEAD', nullif({infix}, ''), 'TAIL')
                 ELSE concat_ws(' ', 'TAIL', nullif({infix}, ''), 'HEAD') END"##
    );
    let text = r##"lower(concat_ws(' ', "#prefix", "#infix", "#suffix"))"##;
    let word = format!(
        r"unnest(array_distinct(string_to_array(regexp_replace({text}, '[^\p{{L}}\p{{M}}]+', ' ', 'g'), ' ')))"
    );
    let (phrases, words) = (best(&telling(r##""#phrase""##), PHRASES), listed(&best(&telling(&word), WORDS)));
    // Only from rows with one of those phrases, so that the examples illustrate them.
    let pairs = r##"SELECT r.relation, "#pair" AS item, sum(sure) AS score
FROM "#row" r JOIN "#phrases" p ON p.relation = r.relation AND p.item = r."#phrase" GROUP BY r.relation, "#pair""##;
    let (examples, listed_phrases) = (listed(&best(pairs, EXAMPLES)), listed(r##"SELECT * FROM "#phrases""##));
    let names = quote_identifier(names);
    format!(
        r##"WITH "#row" AS (
  SELECT m.best AS relation, m.probability AS sure, t."#pair", t."#prefix", t."#infix", t."#suffix",
         {phrase} AS "#phrase"
  FROM (SELECT {keys}, {head} || ' → ' || {tail} AS "#pair", {sentence} FROM {table}) t JOIN {marginals} m ON {same_row}
), "#size" AS (
  SELECT relation, count(*) AS size, avg(sure) AS confidence, count(*) / CAST(sum(count(*)) OVER () AS DOUBLE PRECISION) AS share
  FROM "#row" GROUP BY relation
), "#phrases" AS ({phrases})
SELECT s.relation, s.size, s.confidence, p.items AS phrases, w.items AS words, e.items AS examples, n.name FROM "#size" s
LEFT JOIN {names} n ON n.relation = s.relation
LEFT JOIN ({listed_phrases}) p ON p.relation = s.relation LEFT JOIN ({words}) w ON w.relation = s.relation
LEFT JOIN ({examples}) e ON e.relation = s.relation ORDER BY s.size DESC, s.relation"##
    )
}

/// An item tells a relation by how often it comes with it, and by how far the relation's share of its rows exceeds that
/// of all rows.
fn telling(item: &str) -> String {
    format!(
        r##"SELECT c.relation, item, n * power(greatest(n / CAST(total AS DOUBLE PRECISION) - share, 0), 2) AS score
FROM (SELECT relation, item, count(*) AS n, sum(count(*)) OVER (PARTITION BY item) AS total
      FROM (SELECT relation, {item} AS item FROM "#row") i WHERE item <> '' GROUP BY relation, item) c
JOIN "#size" s ON s.relation = c.relation"##
    )
}

/// Each relation's items of the highest score, with their `rank`.
fn best(scored: &str, most: usize) -> String {
    format!(
        "SELECT relation, item, rank
FROM (SELECT *, row_number() OVER (PARTITION BY relation ORDER BY score DESC, item) AS rank FROM ({scored}) s WHERE score > 0) r
WHERE rank <= {most}"
    )
}

/// Each relation's ranked items, as one text.
fn listed(ranked: &str) -> String {
    format!("SELECT relation, string_agg(item, '; ' ORDER BY rank) AS items FROM ({ranked}) r GROUP BY relation")
}
