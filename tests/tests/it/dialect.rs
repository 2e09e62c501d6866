//! The parser: `GIVEN`, the places of errors, and the limits on size and depth.

use itertools::Itertools;
use marginalia_base::Code;
use marginalia_dialect::{
    self as dialect, Action, Definition, Insert, InsertSource, Statement, TrainingSubject, parse, parse_query,
};
use marginalia_tests::Client;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

fn definition(sql: &str) -> Definition {
    let [Statement::Define(definition)] = &parse(sql).unwrap()[..] else { panic!("{sql} defines nothing") };
    Definition::clone(definition)
}

#[test]
fn given_is_found_wherever_it_may_stand() {
    for (sql, body, given) in [
        ("SELECT a FROM t WHERE b GIVEN (SELECT c FROM u)", "SELECT a FROM t WHERE b", "(SELECT c FROM u)"),
        ("SELECT a FROM t given (SELECT true)", "SELECT a FROM t", "(SELECT true)"),
        ("SELECT 1 GIVEN NOT EXISTS (SELECT 1)", "SELECT 1", "NOT EXISTS (SELECT 1)"),
        ("SELECT a FROM t GIVEN 1 = 1 ORDER BY a LIMIT 2;", "SELECT a FROM t ORDER BY a LIMIT 2", "1 = 1"),
        ("SELECT a FROM t ORDER BY a LIMIT 2 GIVEN 1 = 1", "SELECT a FROM t ORDER BY a LIMIT 2", "1 = 1"),
        ("SELECT * FROM (SELECT a FROM t GIVEN 1 = 1) w LIMIT 5", "SELECT * FROM (SELECT a FROM t) w LIMIT 5", "1 = 1"),
        (
            "SELECT given FROM t WHERE given > 1 GIVEN (SELECT given FROM t)",
            "SELECT given FROM t WHERE given > 1",
            "(SELECT given FROM t)",
        ),
    ] {
        let query = parse_query(sql).unwrap();
        assert_eq!((query.body.to_string(), query.given.unwrap().to_string()), (body.into(), given.into()));
    }
    for sql in ["SELECT given - 1, given given FROM given given WHERE NOT given ORDER BY given", "SELECT 'given 1'"] {
        assert_eq!(parse_query(sql).unwrap().given, None, "{sql}");
    }
}

#[test]
fn given_is_refused_where_it_would_not_mean_what_it_says() {
    for sql in [
        "(SELECT a FROM t GIVEN true) UNION SELECT a FROM u",
        "SELECT a FROM t GIVEN true UNION SELECT a FROM u",
        "SELECT a FROM t WHERE a IN (SELECT a FROM u GIVEN true)",
        "SELECT a FROM t WHERE b GIVEN true GIVEN false",
        "SELECT a FROM t GIVEN true WHERE b",
        "DELETE FROM t WHERE a GIVEN true",
        "CREATE FACTOR f AS SELECT 1 FROM t WHERE a GIVEN true",
        "INSERT INTO t SELECT 1 RETURNING a, b + 1 GIVEN true",
    ] {
        assert!(parse(sql).is_err(), "{sql}");
    }
}

#[test]
fn definitions_keep_their_text_as_typed() {
    let query = "SELECT 'é''''', - -1\r\n  FROM t /* why */ WHERE a GIVEN (SELECT b FROM t)";
    let Definition::CreateView { sql, materialized, .. } =
        definition(&format!("\u{feff}/* ü */ CREATE MATERIALIZED VIEW v WITH (tolerance = 0.005) AS {query} -- end"))
    else {
        panic!("not a view")
    };
    assert_eq!((sql.as_str(), materialized), (query, Some(0.005)));
}

#[test]
fn training_and_models_parse() {
    let sql =
        "TRAIN citation SET paper = truth, b = 2 WHERE fold <> 1, Word SET field = truth WITH (rate = -0.5, fast)";
    let Definition::Train { subject: TrainingSubject::Columns(targets), options } = definition(sql) else { panic!() };
    let shapes = targets.iter().map(|it| (it.table.as_str(), it.assignments.len(), it.condition.is_some()));
    assert_eq!(shapes.collect_vec(), [("citation", 2, true), ("word", 1, false)]);
    assert_eq!(options.0, [("rate".into(), "-0.5".into()), ("fast".into(), "true".into())]);

    let sql = "CREATE MODEL m ON citation (paper), word (field) USING citations WITH (joint = 'semi')";
    let Definition::CreateModel(model) = definition(sql) else { panic!() };
    assert_eq!((model.on.len(), model.using.as_str()), (2, "citations"));
    assert!(matches!(definition("TRAIN MODEL m"), Definition::Train { subject: TrainingSubject::Model(_), .. }));
}

#[test]
fn a_syntax_error_names_its_place() {
    for (sql, place) in [
        ("SELECT 1;\nCREATE TABLE t (a INT,, b INT)", (2, 23)),
        ("SELECT a\n  FROM t WHERE (a = 1 ORDER BY a", (2, 23)),
        ("SELECT 'open", (1, 8)),
        ("INSERT INTO t", (1, 14)),
        ("SELECT a FROM t WHERE b GIVEN (1 +)", (1, 35)),
    ] {
        let error = parse(sql).unwrap_err();
        assert_eq!((error.code, error.position), (Code::SYNTAX_ERROR, Some(place)), "{sql}: {error}");
    }
}

#[test]
fn a_mistake_in_a_definition_is_placed_in_the_statement() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (a INT)");
    assert_eq!(client.error("SELECT 1;\nCREATE VIEW v AS SELECT b FROM t").position, Some((2, 25)));
    assert_eq!(client.error("SELECT 1;\nCREATE FACTOR f AS SELECT\n  b FROM t").position, Some((3, 3)));
}

#[test]
fn a_long_text_parses_as_a_short_one_does() {
    // Commas and semicolons inside strings and comments, so that some window ends in each kind.
    let row = |id: usize| format!("({id}, 'é,;''{}', /* ,; */ $$,;$$) -- ,;", "x".repeat(id % 7));
    let rows = (0..20_000).map(row).join("\n,");
    let long = ",".repeat(200_000);
    let sql = format!("INSERT INTO t VALUES {rows}\n,(0, '{long}', 1) RETURNING a, b; CREATE VIEW v AS SELECT 1, 2;");
    let [Statement::Write(write), Statement::Define(view)] = &parse(&sql).unwrap()[..] else { panic!() };
    let Action::Insert(Insert { source: InsertSource::Values(parsed), .. }) = &write.action else { panic!() };
    assert_eq!((parsed.len(), write.returning.len()), (20_001, 2));
    for (id, row) in parsed[..20_000].iter().enumerate() {
        assert_eq!(
            format!("{row:?}"),
            format!(r#"[Number("{id}"), Text("é,;'{}"), {:?}]"#, "x".repeat(id % 7), row[2])
        );
    }
    assert!(matches!(&**view, Definition::CreateView { sql, .. } if sql == "SELECT 1, 2"));

    for (ending, place) in [(",(1, 2)", (20_001, 2)), (",(1, 2, 3 4)", (20_001, 11)), (",(1, 2, 'open", (20_001, 9))] {
        let error = parse(&format!("INSERT INTO t VALUES {rows}\n{ending}")).unwrap_err();
        assert_eq!((error.code, error.position), (Code::SYNTAX_ERROR, Some(place)), "{error}");
    }
    assert_eq!(parse(&format!("SELECT 1{}", ",1".repeat(600_000))).unwrap_err().code, Code::STATEMENT_TOO_COMPLEX);
}

#[test]
fn deep_statements_work_or_are_refused_by_name() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (a BIGINT); INSERT INTO t VALUES (1), (2999)");
    let chain = |term: &str, operator: &str, terms: usize| vec![term; terms].join(operator);
    let alternatives = (2..3000).map(|value| format!("a = {value}")).join(" OR ");
    assert_eq!(client.row(&format!("SELECT a FROM t WHERE {alternatives}")), "2999");
    assert_eq!(client.row(&format!("SELECT {} FROM t WHERE a = 1", chain("a", " + ", 490))), "490");
    assert_eq!(client.row(&format!("SELECT count(*) FROM t WHERE a IN ({})", (0..50_000).join(", "))), "2");
    for terms in [600, 19_000, 200_000] {
        for sql in [
            format!("SELECT {}", chain("1", " + ", terms)),
            format!("SELECT 1{}", chain("::int", "", terms)),
            format!("SELECT {}1{}", "(".repeat(terms), ")".repeat(terms)),
            format!("SELECT 1 FROM {}", chain("t", ", ", terms)),
            format!("UPDATE t SET a = {}", chain("a", " * ", terms)),
            chain("SELECT 1, 2", " UNION ", terms),
        ] {
            let error = client.error(&sql);
            assert_eq!(error.code, Code::STATEMENT_TOO_COMPLEX, "{sql:.40} of {terms}: {error}");
        }
    }
    // A mistake deep inside these makes the parser backtrack for ever.
    for opening in ["CAST(", "NOT (", "* FROM ((SELECT "] {
        assert_eq!(client.error(&format!("SELECT {} +", opening.repeat(60))).code, Code::STATEMENT_TOO_COMPLEX);
    }
    assert_eq!(client.error(&" ".repeat(dialect::MAX_SQL_BYTES + 1)).code, Code::PROGRAM_LIMIT_EXCEEDED);
}

#[test]
fn mangled_statements_never_panic() {
    let scripts = [include_str!("../../scripts/definitions.slt"), include_str!("../../scripts/evidence.slt")].concat();
    let lines = scripts.lines().filter(|line| line.starts_with(char::is_uppercase)).collect_vec();
    let words =
        lines.iter().flat_map(|line| line.split_inclusive([' ', '(', ')'])).chain(["GIVEN ", ";"]).collect_vec();
    let (mut random, mut accepted) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for _ in 0..5000 {
        let mut statement = lines[random.random_range(0..lines.len())].split_inclusive([' ', '(', ')']).collect_vec();
        let at = random.random_range(0..statement.len());
        let replacement =
            (0..random.random_range(0..3)).map(|_| words[random.random_range(0..words.len())]).collect_vec();
        statement.splice(at..random.random_range(at..=statement.len()), replacement);
        match parse(&statement.concat()) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.position.is_some(), "{}: {error}", statement.concat()),
        }
    }
    assert!((100..4900).contains(&accepted), "{accepted} were accepted");
}
