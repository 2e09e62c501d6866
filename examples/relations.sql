-- From a folder of raw text to which people stand in which relation to which organisations, and how surely.
-- It downloads two pretrained models, of 260 MB each. Run it with:
--
--   marginalia load token articles/
--   marginalia sql -f examples/relations.sql

CREATE MODEL ner ON token (label) USING named_entities WITH (pretrained = 'dslim/distilbert-NER');

-- Names that are far apart are seldom related.
CREATE TABLE pair AS SELECT * FROM entity_pairs('token') WHERE tail_tok - head_last_tok <= 10;
CREATE MODEL links ON pair (relation) USING relations WITH (relations = 10);
TRAIN MODEL links;

-- A row holds in the worlds where one name is a person, the other an organisation, and the pair has that relation.
CREATE VIEW affiliation AS
SELECT p.relation, person.text AS person, organisation.text AS organisation
FROM (SELECT relation, head_tok AS person_tok, tail_tok AS organisation_tok FROM pair
      UNION ALL SELECT relation, tail_tok, head_tok FROM pair) p
JOIN spans('token', 'label') person ON person.first_tok = p.person_tok
JOIN spans('token', 'label') organisation ON organisation.first_tok = p.organisation_tok
WHERE person.kind = 'PER' AND organisation.kind = 'ORG';

-- The relation that links the most people to organisations. relation_summary('links') says what each one means.
CREATE TABLE chosen AS
SELECT relation, expected(count(*)) AS links FROM affiliation GROUP BY relation ORDER BY links DESC LIMIT 1;

SELECT relation, person, organisation, probability FROM affiliation
WHERE relation IN (SELECT relation FROM chosen) AND probability > 0.3;
