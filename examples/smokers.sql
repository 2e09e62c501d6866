-- Friends & Smokers, the usual first example of Markov logic.
-- Run it with: marginalia sql -f examples/smokers.sql

CREATE TABLE person (name TEXT PRIMARY KEY, smokes BOOLEAN UNCERTAIN, cancer BOOLEAN UNCERTAIN);
CREATE TABLE friend (a TEXT, b TEXT);

INSERT INTO person VALUES ('Anna', NULL, NULL), ('Bob', true, NULL), ('Chris', NULL, false);
INSERT INTO friend VALUES ('Anna', 'Bob'), ('Bob', 'Anna'), ('Anna', 'Chris'), ('Chris', 'Anna');

CREATE FACTOR smoking_causes_cancer AS SELECT 5.0 FROM person WHERE NOT smokes OR cancer;
CREATE FACTOR friends_smoke AS SELECT 2.0
  FROM friend f JOIN person a ON a.name = f.a JOIN person b ON b.name = f.b WHERE NOT b.smokes OR a.smokes;

SELECT name FROM person WHERE cancer;
