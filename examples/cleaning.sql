-- Dirty data under a rule: a postcode lies in one city, and a typed city is right four times in five.
-- Run it with: marginalia sql -f examples/cleaning.sql

CREATE TABLE customer (id BIGINT PRIMARY KEY, postcode TEXT, typed_city TEXT, spend DOUBLE PRECISION);
INSERT INTO customer VALUES
  (1, 'LS1', 'Leeds', 120), (2, 'LS1', 'Leeds', 80), (3, 'LS1', 'York', 40),
  (4, 'YO1', 'York', 60), (5, 'YO1', 'Leeds', 30);

ALTER TABLE customer ADD COLUMN city TEXT UNCERTAIN (SELECT DISTINCT typed_city FROM customer);

CREATE FACTOR typing AS SELECT ln(4) FROM customer WHERE city = typed_city;
CREATE ASSERTION one_city_for_a_postcode CHECK (NOT EXISTS (
  SELECT 1 FROM customer a JOIN customer b ON a.postcode = b.postcode AND a.id < b.id WHERE a.city <> b.city));

-- Who was probably typed wrongly?
SELECT id FROM customer WHERE city <> typed_city;
