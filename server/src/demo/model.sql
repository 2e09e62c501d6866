-- The skip-chain CRF of Wick, McCallum and Miklau (VLDB 2010).

CREATE VIEW feature AS
WITH word AS (SELECT tok_id, string, string ~ '^[[:upper:]]' AS is_capitalised,
                     lag(string) OVER (PARTITION BY sent_id ORDER BY tok_id) AS before,
                     lead(string) OVER (PARTITION BY sent_id ORDER BY tok_id) AS after
              FROM token)
SELECT tok_id, 'word ' || string AS name FROM word
UNION ALL SELECT tok_id, CASE WHEN NOT is_capitalised THEN 'lower case'
                              WHEN before IS NULL OR before = '“' THEN 'opens a sentence'
                              ELSE 'capitalised' END FROM word
UNION ALL SELECT tok_id, 'after ' || before FROM word WHERE is_capitalised AND before IS NOT NULL
UNION ALL SELECT tok_id, 'before ' || after FROM word WHERE is_capitalised AND after IS NOT NULL;

-- A weight is the log of how much more often two things meet in the labelled documents than chance would have it.
CREATE TABLE label_share AS
SELECT truth AS label, count(*)::float8 / sum(count(*)) OVER () AS share FROM token WHERE truth IS NOT NULL GROUP BY truth;

CREATE TABLE emission_weight AS
SELECT f.name, l.label, ln((count(*) FILTER (WHERE t.truth = l.label) / l.share + 0.5) / (count(*) + 0.5)) AS weight
FROM feature f JOIN token t USING (tok_id) CROSS JOIN label_share l
WHERE t.truth IS NOT NULL GROUP BY f.name, l.label, l.share;

CREATE TABLE transition_weight AS
SELECT a.truth AS label, l.label AS next_label,
       ln((count(*) FILTER (WHERE b.truth = l.label) / l.share + 2) / (count(*) + 2)) AS weight
FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.sent_id = a.sent_id CROSS JOIN label_share l
WHERE a.truth IS NOT NULL GROUP BY a.truth, l.label, l.share;

CREATE FACTOR emission AS SELECT w.weight
FROM token t JOIN feature f ON f.tok_id = t.tok_id JOIN emission_weight w ON w.name = f.name AND w.label = t.label;

CREATE FACTOR bias AS SELECT ln(l.share) FROM token t JOIN label_share l ON l.label = t.label;

CREATE FACTOR transition AS SELECT w.weight
FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.sent_id = a.sent_id
JOIN transition_weight w ON w.label = a.label AND w.next_label = b.label;

CREATE FACTOR skip_edge AS SELECT 1.0
FROM token a JOIN token b ON b.doc_id = a.doc_id AND b.string = a.string AND a.tok_id < b.tok_id
WHERE a.string ~ '^[[:upper:]]' AND a.label = b.label;
