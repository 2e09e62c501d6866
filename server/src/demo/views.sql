-- The four queries of Wick, McCallum and Miklau's paper.

CREATE MATERIALIZED VIEW people WITH (tolerance = 0.005) AS SELECT string FROM token WHERE label = 'PER';

CREATE MATERIALIZED VIEW people_count WITH (tolerance = 0.005) AS SELECT count(*) FROM token WHERE label = 'PER';

CREATE MATERIALIZED VIEW balanced_documents WITH (tolerance = 0.005) AS SELECT t.doc_id FROM token t
WHERE (SELECT count(*) FROM token WHERE label = 'PER' AND doc_id = t.doc_id)
    = (SELECT count(*) FROM token WHERE label = 'ORG' AND doc_id = t.doc_id);

CREATE MATERIALIZED VIEW near_washington WITH (tolerance = 0.005) AS SELECT b.string FROM token a JOIN token b ON a.doc_id = b.doc_id
WHERE a.string = 'Washington' AND a.label = 'LOC' AND b.label = 'PER';
