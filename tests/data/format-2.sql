CREATE TABLE mention (id BIGINT PRIMARY KEY, name TEXT, entity BIGINT UNCERTAIN CLUSTER);
INSERT INTO mention VALUES (1, 'Ann', NULL), (2, 'Anne', 1), (3, 'Bob', NULL), (4, 'Cy', NULL);
ALTER TABLE mention ALTER entity CLUSTER ALONG (VALUES (1, 2), (3, 4));
CREATE FACTOR together AS SELECT 9 FROM mention a JOIN mention b ON a.id < b.id WHERE a.entity = b.entity;
