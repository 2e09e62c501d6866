-- Which of these invented citations are of one paper? Eight are model-labelled, with | between their fields.
-- Run it with: marginalia sql -f examples/citations.sql

CREATE TABLE citation (id BIGINT PRIMARY KEY, truth TEXT, text TEXT);
INSERT INTO citation VALUES
  (1, 'tides', 'M. Okafor and P. Raman. | Counting tides in shallow water. | Coastal Letters, 12, 40-55, 1994.'),
  (2, 'tides', 'Okafor, M., Raman, P. | Counting tides in shallow water, | Coastal Lett. 1994.'),
  (3, 'dunes', 'M. Okafor and P. Raman. | How dunes walk uphill. | Coastal Letters, 14, 1-19, 1996.'),
  (4, 'dunes', 'Okafor and Raman, | How dunes walk up-hill, | in Coastal Letters, pp. 1-19.'),
  (5, 'moths', 'T. Lindqvist. | A grammar of moths. | Journal of Night Studies, 3, 7-21, 1988.'),
  (6, 'moths', 'Lindqvist, T. | A Grammar of Moths. | J. Night Studies (1988).'),
  (7, 'owls', 'T. Lindqvist. | Listening for silent owls. | Journal of Night Studies, 5, 60-71, 1990.'),
  (8, 'owls', 'Lindqvist, | Listening for silent owls, | Night Studies 5, 1990.'),
  (9, NULL, 'H. Boyle. Mapping rivers with string. Coastal Letters, 20, 3-9, 2001.'),
  (10, NULL, 'Boyle, H. Mapping rivers with strings, Coastal Lett. 2001.'),
  (11, NULL, 'H. Boyle. Weighing fog in winter. Coastal Letters, 21, 80-92, 2002.');

CREATE TABLE word (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, truth TEXT);
INSERT INTO word
SELECT id * 1000 + place, id, string, CASE WHEN truth IS NOT NULL THEN (ARRAY['author', 'title', 'venue'])[part] END
FROM (SELECT *, 1 + count(*) FILTER (WHERE string = '|') OVER (PARTITION BY id ORDER BY place) AS part
      FROM (SELECT id, truth, place, split_part(text, ' ', place) AS string
            FROM citation CROSS JOIN generate_series(1, 99) place) places) parts
WHERE string NOT IN ('', '|');

CREATE MODEL cites ON citation (paper), word (field) USING citations;
TRAIN citation SET paper = truth WHERE id <= 8, word SET field = truth WHERE doc_id <= 8;

-- The title of a new citation.
SELECT string_agg(string, ' ' ORDER BY tok_id) AS title FROM word WHERE doc_id = 11 AND field = 'title';

-- Which of the new ones cite one paper?
SELECT a.id, b.id FROM citation a JOIN citation b ON a.paper = b.paper AND a.id < b.id WHERE a.id > 8;
