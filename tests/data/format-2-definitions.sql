CREATE TABLE sale (id INT PRIMARY KEY, day DATE, cents INT, note TEXT, big BOOLEAN UNCERTAIN,
                   month TEXT DEFAULT to_char(DATE '2024-05-06', '%Y-%m'));
INSERT INTO sale (id, day, cents, note) VALUES (1, '2024-01-31', 250000, 'a cat'), (2, '2024-02-29', 25, 'concat');
CREATE VIEW monthly AS SELECT to_char(day, '%Y-%m') AS month, date_part('month', day) / 2 AS half FROM sale;
CREATE VIEW mended AS SELECT to_char(day, 'YYYY-MM') AS month FROM sale;
CREATE VIEW scaled AS SELECT cents * 1000000 AS micros, round(CAST(cents AS DOUBLE PRECISION) / 10) AS dimes FROM sale;
CREATE VIEW words AS SELECT regexp_replace(note, '\b(c)at', '${1}ow') AS note, CAST(note AS CHAR(9)) AS whole FROM sale;
CREATE MATERIALIZED VIEW series AS SELECT sum(value) AS total, array_remove(ARRAY[1, 2, 1], 1) AS rest FROM generate_series(1, 4);
CREATE FACTOR cats AS SELECT CASE WHEN note ~ '\bcat' THEN 30 ELSE -30 END FROM sale WHERE big;

CREATE VIEW idioms AS WITH log (word) AS (SELECT 'cat')
  SELECT extract(year FROM day) / 10 * 10 AS decade, string_to_array(note, ' ')[1] AS first, note ~ ('\b' || word) AS has_word,
         (cents + 1) * (cents + 2) AS product, 1 / (1 + exp(cents)) AS odds, (SELECT sum(id * 1) / 2 FROM sale) AS half
  FROM sale, log GROUP BY day, note, word, cents;
