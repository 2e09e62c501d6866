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

CREATE LEARNED FACTOR emission AS SELECT f.name, t.label FROM token t JOIN feature f ON f.tok_id = t.tok_id;

CREATE LEARNED FACTOR bias AS SELECT label FROM token;

CREATE LEARNED FACTOR transition AS SELECT a.label, b.label AS next_label
FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.sent_id = a.sent_id;

CREATE LEARNED FACTOR skip_edge AS SELECT 'same label' AS feature
FROM token a JOIN token b ON b.doc_id = a.doc_id AND b.string = a.string AND a.tok_id < b.tok_id
WHERE a.string ~ '^[[:upper:]]' AND a.label = b.label;

TRAIN token SET label = truth WHERE truth IS NOT NULL;
