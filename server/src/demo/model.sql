-- The skip-chain CRF of Wick, McCallum and Miklau (VLDB 2010). SHOW CREATE MODEL ner prints the chain's factors.
CREATE MODEL ner ON token (label) USING named_entities WITH (skip_edges = false);

-- Within a story, the mentions of one name tend to have one label.
CREATE FACTOR skip_edge AS SELECT 1.0
FROM token a JOIN token b ON b.doc_id = a.doc_id AND b.string = a.string AND a.tok_id < b.tok_id
WHERE a.string ~ '^[[:upper:]]' AND b.string ~ '^[[:upper:]]' AND a.label = b.label;

TRAIN token SET label = truth WHERE truth IS NOT NULL;
