-- One of everything that a data file can hold. `format-1.redb.gz` is the file that this script left, compressed.
CREATE TABLE every_type (s SMALLINT, b BIGINT, r REAL, d DOUBLE PRECISION, n NUMERIC(5, 2), t TEXT, day DATE,
  at TIMESTAMP, zoned TIMESTAMPTZ, clock TIME, span INTERVAL, bytes BYTEA, f BOOLEAN);
INSERT INTO every_type VALUES (1, 2, 1.5, 2.5, 3.25, 'a text longer than twelve bytes', '2024-02-29',
  '2024-02-29 10:00:00', '2024-02-29 10:00:00+02', '10:11:12', '3 days', '\x00ff', true);

CREATE TABLE token (id SERIAL PRIMARY KEY, string VARCHAR(9) UNIQUE DEFAULT '?', label TEXT UNCERTAIN ('O', 'PER', 'ORG'));
INSERT INTO token (string, label) VALUES ('Ann', 'PER'), ('gone', NULL), ('said', NULL);
DELETE FROM token WHERE id = 2;

CREATE FACTOR names AS SELECT 1.0 FROM token WHERE label = 'PER';
CREATE LEARNED FACTOR bias AS SELECT label FROM token;
INSERT INTO weights.bias VALUES ('PER', 0.5);
CREATE ASSERTION no_companies CHECK (NOT EXISTS (SELECT 1 FROM token WHERE label = 'ORG'));
CREATE VIEW settled AS SELECT id, string, observed(label) AS label FROM token;
CREATE MATERIALIZED VIEW people WITH (tolerance = 0.02) AS SELECT id FROM token WHERE label = 'PER';
