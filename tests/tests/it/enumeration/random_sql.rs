//! Random data, queries and factors, in SQL that SQLite reads as we do.

use itertools::Itertools;
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

pub struct RandomSql(pub Xoshiro256PlusPlus);

impl RandomSql {
    pub const SCHEMA: &str = "
        CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, size BIGINT, label TEXT UNCERTAIN ('O', 'PER', 'ORG'));
        CREATE TABLE doc (doc_id BIGINT PRIMARY KEY, topic TEXT, spam BOOLEAN UNCERTAIN, long BOOLEAN UNCERTAIN);
        CREATE TABLE score (string TEXT, label TEXT, weight DOUBLE PRECISION)";

    pub fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.random_range(0..choices.len())]
    }

    pub fn string(&mut self) -> &'static str {
        self.pick(&["'Ford'", "'Ann'", "'the'"])
    }

    pub fn label(&mut self) -> &'static str {
        self.pick(&["'O'", "'PER'", "'ORG'"])
    }

    pub fn token(&mut self, key: u32, document: u32, label: &str) -> String {
        format!("({key}, {document}, {}, {}, {label})", self.string(), self.pick(&["1", "2", "3", "NULL"]))
    }

    /// Four labels and three flags are unknown: 648 worlds.
    pub fn data(&mut self) -> String {
        let observed = self.0.random_range(0..5);
        let token = |key: u32| {
            let label = if key == observed || key == observed + 1 { self.label() } else { "NULL" };
            self.token(key, 1 + key / 3 + key / 5, label)
        };
        let tokens = (0..6).map(token).join(", ");
        let scores = (0..6)
            .map(|_| format!("({}, {}, {:.2})", self.string(), self.label(), self.0.random_range(-1.0..1.0)))
            .join(", ");
        format!(
            "INSERT INTO token VALUES {tokens}; INSERT INTO score VALUES {scores};
             INSERT INTO doc VALUES (1, 'Ford', NULL, NULL), (2, 'Ford', NULL, true), (3, NULL, true, false), (4, 'art', false, true)"
        )
    }

    /// A factor of joins and filters.
    pub fn table_factor(&mut self, strength: f64) -> String {
        let factor = self.pick(&[
            "SELECT s.weight FROM token t JOIN score s ON s.string = t.string AND s.label = t.label",
            "SELECT <weight> FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND a.doc_id = b.doc_id WHERE a.label = b.label",
            "SELECT <weight> FROM token a, token b WHERE a.doc_id = b.doc_id AND a.tok_id < b.tok_id AND a.label = b.label",
            "SELECT <weight> FROM token a, token b WHERE a.doc_id = b.doc_id AND a.tok_id < b.tok_id AND a.label < b.label",
            "SELECT <weight> / 2 FROM token a, token b WHERE a.doc_id = b.doc_id AND a.tok_id <> b.tok_id AND a.label < b.label",
            "SELECT <weight> / 2 FROM token a, token b WHERE a.doc_id = b.doc_id AND a.label = 'PER' AND b.label <> 'O'",
            "SELECT <weight> FROM token t JOIN doc d ON d.doc_id = t.doc_id WHERE NOT d.spam OR t.label = 'ORG'",
            "SELECT <weight> FROM doc WHERE spam = long",
            "SELECT <weight> * size / 3 FROM token WHERE label = 'PER' UNION ALL SELECT <weight> FROM doc WHERE long",
        ]);
        factor.replace("<weight>", &format!("{:.2}", self.0.random_range(-strength..strength)))
    }

    /// A factor of any shape.
    pub fn any_factor(&mut self) -> String {
        let weight = self.pick(&[
            "0.4",
            "-0.4",
            "0.15 * n",
            "-0.05 * n * n",
            "CASE WHEN s > 'B' THEN 0.8 WHEN n = 1 THEN -0.7 END",
        ]);
        format!("SELECT {weight} FROM ({}) f", self.relation(1))
    }

    /// A query of a number `n` and a text `s`, either of which may be NULL.
    pub fn relation(&mut self, depth: u32) -> String {
        let shape = match depth {
            0 => self.pick(&[
                "SELECT size AS n, string AS s FROM token WHERE label = <label>",
                "SELECT doc_id AS n, string AS s FROM token WHERE label <> <label> AND string <> <string>",
                "SELECT doc_id AS n, label AS s FROM token WHERE string = <string> OR label = <label>",
                "SELECT doc_id AS n, topic AS s FROM doc WHERE spam OR NOT long",
                "SELECT doc_id AS n, CASE WHEN spam THEN topic END AS s FROM doc",
                "SELECT doc_id AS n, string AS s FROM token",
            ]),
            _ => self.pick(&[
                "SELECT a.n, b.s FROM (<rows>) a <join> (<rows>) b ON <match>",
                "SELECT b.n, a.s FROM (<rows>) a <join> (<rows>) b ON <match>",
                "SELECT n, s FROM (<rows>) a <set> SELECT n, s FROM (<rows>) b",
                "SELECT n, s FROM (<rows>) a WHERE <test>",
                "SELECT n, s FROM (<rows>) a WHERE <test>",
                "SELECT n, s FROM (<rows>) a WHERE n = 1 OR <test>",
                "SELECT CASE WHEN <test> THEN 1 ELSE 0 END AS n, s FROM (<rows>) a",
                "SELECT (SELECT <number> FROM (<rows>) b WHERE <match>) AS n, s FROM (<rows>) a",
                "SELECT n, (SELECT b.s FROM (<rows>) b WHERE <match> ORDER BY b.s NULLS LAST LIMIT 1) AS s FROM (<rows>) a",
                "SELECT <number> AS n, b.s FROM (<rows>) b GROUP BY b.s",
                "SELECT <number> AS n, max(b.s) AS s FROM (<rows>) b",
                "SELECT b.n, min(b.s) AS s FROM (<rows>) b GROUP BY b.n HAVING count(*) > 1",
                "SELECT DISTINCT n, s FROM (<rows>) a",
                "SELECT n, s FROM (<rows>) a ORDER BY n NULLS LAST, s NULLS LAST LIMIT 2",
                "SELECT rank() OVER (PARTITION BY s ORDER BY n NULLS FIRST) + 0 AS n, s FROM (<rows>) a",
                "SELECT count(s) OVER (PARTITION BY n % 2 ORDER BY s DESC NULLS LAST) AS n, s FROM (<rows>) a",
                "SELECT row_number() OVER (PARTITION BY s) AS n, s FROM (<rows>) a",
                "SELECT n, lag(s) OVER (ORDER BY n NULLS LAST, s NULLS LAST) AS s FROM (<rows>) a",
            ]),
        };
        self.expand(shape, depth)
    }

    fn expand(&mut self, shape: &str, depth: u32) -> String {
        let names = ["<rows>", "<label>", "<string>", "<join>", "<set>", "<match>", "<number>", "<test>"];
        let Some((at, name)) = names.into_iter().filter_map(|name| Some((shape.find(name)?, name))).min() else {
            return shape.into();
        };
        let part = match name {
            "<rows>" => &{
                let depth = self.0.random_range(0..depth);
                self.relation(depth)
            },
            "<label>" => self.label(),
            "<string>" => self.string(),
            "<join>" => self.pick(&["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]),
            "<set>" => self.pick(&["UNION ALL", "UNION", "EXCEPT", "INTERSECT"]),
            "<match>" => self.pick(&[
"a.n = b.n",
"a.s = b.s",
"a.n < b.n",
"a.n = b.n AND a.s <> b.s",
"a.n + 1 = b.n",
"a.s IS NOT DISTINCT FROM b.s AND a.n = b.n",
]),
            "<number>" => self.pick(&[
"count(*)",
"count(b.n)",
"count(DISTINCT b.n)",
"sum(b.n)",
"min(b.n)",
"max(b.n)",
"avg(b.n)",
"count(*) FILTER (WHERE b.n > 1)",
]),
            _ => self.pick(&[
                "EXISTS (SELECT 1 FROM (<rows>) b WHERE <match>)",
                "NOT EXISTS (SELECT 1 FROM (<rows>) b WHERE <match>)",
                "EXISTS (SELECT count(*) FROM (<rows>) b WHERE <match>)",
                "a.n IN (SELECT n FROM (<rows>) b)",
                "a.n NOT IN (SELECT n FROM (<rows>) b)",
                "a.s NOT IN (SELECT s FROM (<rows>) b WHERE <match>)",
                "a.n <= (SELECT <number> FROM (<rows>) b WHERE <match>)",
                "a.n > (SELECT <number> FROM (<rows>) b)",
                "EXISTS (SELECT 1 FROM (<rows>) b WHERE NOT EXISTS (SELECT 1 FROM (<rows>) c WHERE c.n = b.n AND c.s = a.s))",
            ]),
        };
        let part = self.expand(part, depth);
        format!("{}{part}{}", &shape[..at], self.expand(&shape[at + name.len()..], depth))
    }
}
