-- A Bayesian network: each factor is the logarithm of a conditional probability.
-- Run it with: marginalia sql -f examples/sprinkler.sql

CREATE TABLE day (day TEXT PRIMARY KEY, rain BOOLEAN UNCERTAIN, sprinkler BOOLEAN UNCERTAIN, wet BOOLEAN UNCERTAIN);
CREATE TABLE sprinkler_chance (rain BOOLEAN, chance DOUBLE PRECISION);
CREATE TABLE wet_chance (rain BOOLEAN, sprinkler BOOLEAN, chance DOUBLE PRECISION);

INSERT INTO sprinkler_chance VALUES (false, 0.4), (true, 0.01);
INSERT INTO wet_chance VALUES (false, false, 0), (true, false, 0.8), (false, true, 0.9), (true, true, 0.99);

CREATE FACTOR rain AS SELECT ln(CASE WHEN rain THEN 0.2 ELSE 0.8 END) FROM day;
CREATE FACTOR sprinkler AS SELECT ln(CASE WHEN sprinkler THEN chance ELSE 1 - chance END)
  FROM day JOIN sprinkler_chance USING (rain);
CREATE FACTOR wet AS SELECT ln(CASE WHEN wet THEN chance ELSE 1 - chance END)
  FROM day JOIN wet_chance USING (rain, sprinkler);

-- On Monday the grass was wet. On Tuesday too, but the sprinkler explains it away. Nobody looked on Wednesday.
INSERT INTO day VALUES ('Monday', NULL, NULL, true), ('Tuesday', NULL, true, true), ('Wednesday', NULL, NULL, NULL);

SELECT day FROM day WHERE rain;
