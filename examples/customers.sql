-- Which of these invented records are one customer? Nothing is labelled.
-- Run it with: marginalia sql -f examples/customers.sql

CREATE TABLE customer (id BIGINT PRIMARY KEY, name TEXT, born DATE, city TEXT, revenue BIGINT);
INSERT INTO customer VALUES
  (1, 'Margaret Okafor', '1961-03-14', 'Leeds', 120), (2, 'Margret Okafor', '1961-03-14', 'Leeds', 80),
  (3, 'OKAFOR, Margaret', '1961-03-14', NULL, 45), (4, 'Tomás Lindqvist', '1988-11-02', 'York', 300),
  (5, 'Tomas Lindqvist', '1988-02-11', 'York', 20), (6, 'Priya Raman', '1975-07-30', 'Bath', 64),
  (7, 'P. Raman', NULL, 'Leeds', 15), (8, 'Wei Zhang', '1992-01-19', 'Hull', 210),
  (9, 'Wei Zhang', '1957-09-08', 'Derby', 33), (10, 'Hannah Boyle', '2001-05-23', 'Leeds', 58),
  (11, 'Hanna Boyle', '2001-05-28', 'Derby', 12), (12, 'Idris Mahmoud', '1969-12-05', 'York', 91),
  (13, 'Colm Fitzgerald', '1983-08-17', 'Truro', 140), (14, 'Nuala Fitzgerald', '1985-04-26', 'Truro', 77),
  (15, 'Sofia Petrescu', '1979-10-09', 'Bath', 52), (16, 'Ben Achterberg', '1996-06-01', 'Hull', 28);

CREATE MODEL people ON customer (entity) USING duplicates WITH (compare = 'name, born, city');
TRAIN MODEL people;

-- A verdict moves every answer that depends on it.
INSERT INTO people_verdicts (a, b, same) VALUES (13, 14, false);

-- What does the customer of each record bring in?
SELECT a.id, a.name, expected(sum(b.revenue)) AS revenue, credible(sum(b.revenue), 0.95) AS at_most
FROM customer a JOIN customer b ON a.entity = b.entity GROUP BY a.id, a.name ORDER BY a.id;

-- How many customers are there?
SELECT count(DISTINCT entity) AS customers FROM customer;
