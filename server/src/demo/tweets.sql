-- A simulated classifier, to try calibration on. It is too sure of itself, and misses anger on the phone.
CREATE TABLE tweet (id INT PRIMARY KEY, device TEXT, truth TEXT, mood TEXT UNCERTAIN ('calm', 'angry'));

-- Multiples of irrational numbers, less their whole parts, spread evenly from 0 to 1.
CREATE VIEW simulated AS
SELECT id, CASE WHEN id % 3 = 0 THEN 'desktop' ELSE 'phone' END AS device,
       12 * (id * sqrt(2::float8) - floor(id * sqrt(2::float8))) - 9.5 AS log_odds,
       id * sqrt(3::float8) - floor(id * sqrt(3::float8)) AS chance
FROM generate_series(1, 5000) id;

INSERT INTO tweet
SELECT id, device, CASE WHEN ln(chance / (1 - chance)) < 0.6 * log_odds + CASE device WHEN 'phone' THEN 0.6 ELSE 0 END
                   THEN 'angry' ELSE 'calm' END
FROM simulated;
CREATE TABLE tweet_score AS SELECT id, 'angry' AS mood, 1 / (1 + exp(-log_odds)) AS probability FROM simulated;
DROP VIEW simulated;

CREATE MODEL classifier ON tweet (mood) USING scores WITH (source = 'tweet_score');
