-- From a CSV of articles to the ten most mentioned people of each year. The file has the columns id, date and body.
-- It downloads a pretrained model of 260 MB. Run it with:
--
--   marginalia load article articles.csv --key id
--   marginalia sql -f examples/articles.sql
--
-- An article that is inserted later is tagged and matched at once, and counts in the same query.

CREATE MODEL ner ON article (body) USING named_entities WITH (pretrained = 'dslim/distilbert-NER');

CREATE MODEL who ON ner_tokens (label) USING entities;

SELECT year, name, mentions, mentions_low, mentions_high
FROM (
  SELECT *, row_number() OVER (PARTITION BY year ORDER BY mentions DESC, name) AS place
  FROM (
    SELECT extract(year FROM article.date) AS year, name, estimate(count(*)) AS mentions
    FROM who JOIN article ON article.id = who.doc_id
    WHERE kind = 'PER'
    GROUP BY 1, name
  ) counted
) ranked
WHERE place <= 10
ORDER BY year, place;
