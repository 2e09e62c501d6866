//! Learning which rows are one thing: planted weights, and the models `duplicates` and `citations` on invented data.

use itertools::Itertools;
use marginalia_tests::Client;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

fn number(client: &mut Client, sql: &str) -> f64 {
    client.row(sql).parse().unwrap()
}

fn word(random: &mut Random) -> String {
    let letter = |random: &mut Random, letters: &str| char::from(*letters.as_bytes().choose(random).unwrap());
    (0..3).flat_map(|_| [letter(random, "bdfgklmnprstvz"), letter(random, "aeiou")]).collect()
}

#[test]
fn planted_weights_of_pairs_sizes_and_residues_are_recovered() {
    let mut client = Client::in_memory();
    let together = "FROM m a JOIN m b ON a.id < b.id WHERE a.entity = b.entity";
    client.run(&format!(
        "CREATE TABLE m (id BIGINT PRIMARY KEY, x DOUBLE PRECISION, truth BIGINT, entity BIGINT UNCERTAIN CLUSTER);
         INSERT INTO m (id, x) SELECT value, sin(value * value) FROM generate_series(0, 3999);
         ALTER TABLE m ALTER entity CLUSTER ALONG (SELECT a.id, b.id FROM m a JOIN m b ON a.id / 5 = b.id / 5 AND b.id - a.id IN (1, 2));
         CREATE LEARNED FACTOR pairs AS SELECT 1 {together};
         CREATE LEARNED FACTOR near TIMES d AS SELECT abs(a.x - b.x) AS d {together};
         CREATE LEARNED FACTOR alone AS SELECT 1 FROM m GROUP BY entity HAVING count(*) = 1;
         CREATE LEARNED FACTOR high AS SELECT 1 FROM m GROUP BY entity HAVING max(x) > 0.5;
         INSERT INTO weights.pairs VALUES (1, 0.8); INSERT INTO weights.near VALUES (-1.2);
         INSERT INTO weights.alone VALUES (1, -0.7); INSERT INTO weights.high VALUES (1, 0.9);
         UPDATE m SET truth = w.entity FROM current_world('m') w WHERE w.id = m.id;
         TRAIN m SET entity = truth"
    ));
    for (factor, planted) in [("pairs", 0.8), ("near", -1.2), ("alone", -0.7), ("high", 0.9)] {
        let weight = number(&mut client, &format!("SELECT weight FROM weights.{factor}"));
        assert!((weight - planted).abs() < 0.2, "{factor}: {weight}");
    }
}

const PEOPLE_MODEL: &str = "CREATE MODEL m ON person (entity) USING duplicates WITH (compare = 'First name, Last,born , city', unique_within = 'source')";

/// 150 people, each in the first of up to three sources, with slips and gaps.
fn people() -> Client {
    let (random, mut rows) = (&mut Random::seed_from_u64(1), Vec::new());
    let cities = (0..8).map(|_| word(random)).collect_vec();
    for person in 0..150 {
        let born = format!(
            "19{}-0{}-{}",
            random.random_range(40..99),
            random.random_range(1..10),
            random.random_range(10..29)
        );
        let values = [word(random), word(random), born, cities.choose(random).unwrap().clone()];
        for source in 0..=person % 3 {
            let copied = values.iter().map(|value| match random.random_range(0..12) {
                0 => "NULL".to_owned(),
                1 => format!("'{}{}'", &value[..2], &value[3..]),
                2 => format!("' {}'", value.to_uppercase().replace('A', "Á")),
                _ => format!("'{value}'"),
            });
            rows.push(format!("('r{}', {source}, {person}, {})", rows.len(), copied.collect_vec().join(", ")));
        }
    }
    let mut client = Client::in_memory();
    client.run(&format!(
        "CREATE TABLE person (id TEXT PRIMARY KEY, source INT, truth INT, \"First name\" TEXT, last TEXT, born TEXT, city TEXT);
         INSERT INTO person VALUES {};
         {PEOPLE_MODEL}",
        rows.join(", ")
    ));
    client
}

const F1: &str = "SELECT f1 FROM evaluate('person', 'entity', 'truth')";
const PAIRS: &str = "SELECT a.id, b.id FROM person a JOIN person b ON a.entity = b.entity AND a.id < b.id";

#[test]
fn duplicates_are_found_with_labels_and_without() {
    let mut client = people();
    assert!(client.error(PAIRS).hint.unwrap().contains("TRAIN MODEL m"));
    for training in ["TRAIN MODEL m", "TRAIN person SET entity = truth WHERE truth < 75"] {
        client.run(training);
        assert!(number(&mut client, F1) > 0.95, "{training}");
        let count = number(&mut client, "SELECT c FROM (SELECT expected(count(DISTINCT entity)) AS c FROM person) a");
        assert!((count - 150.0).abs() < 8.0, "{training}: {count}");
        assert_eq!(client.rows(&format!("{PAIRS} WHERE a.source = b.source")), [""; 0]);
    }
}

#[test]
fn verdicts_evidence_and_new_rows_move_the_answer() {
    let mut client = people();
    client.run("TRAIN MODEL m");
    let together = |client: &mut Client, a: &str, b: &str| {
        let pair = format!("{PAIRS} WHERE a.id = '{a}' AND b.id = '{b}'");
        client.probabilities(&pair).into_values().next().map_or(0.0, |(probability, _)| probability)
    };
    assert!(together(&mut client, "r1", "r2") > 0.9);
    client.run("INSERT INTO m_verdicts VALUES ('r2', 'r1', false), ('r0', 'r2', true); UPDATE person SET entity = 'r5' WHERE id = 'r1'");
    assert_eq!([("r1", "r2"), ("r0", "r2"), ("r1", "r5")].map(|(a, b)| together(&mut client, a, b)), [0.0, 1.0, 1.0]);
    assert!(client.error("INSERT INTO m_verdicts VALUES ('r0', 'r2', false)").message.contains("m_obeyed"));
    assert!(client.error("INSERT INTO m_verdicts VALUES ('r0', 'r6', true)").message.contains("m_unique"));

    client
        .run("INSERT INTO person SELECT 'new', 9, truth, \"First name\", last, born, city FROM person WHERE id = 'r6'");
    assert!(together(&mut client, "new", "r6") > 0.9);
    client.run("DROP MODEL m");
    assert_eq!(client.row("SELECT count(*) FROM m_verdicts"), "2");
}

#[test]
fn why_gives_each_columns_pull_on_a_pair() {
    let mut client = people();
    client.run("TRAIN MODEL m");
    let pulls = "FROM why('person', 'entity', 'r1', 'r2')";
    let features = client.rows(&format!("SELECT split_part(feature, ',', 1) {pulls} WHERE factor = 'm_likeness'"));
    assert!(["born_level", "last_level", "prior"].iter().all(|it| features.contains(&it.to_string())), "{features:?}");

    // These two have no other candidate, so their pulls add up to their log odds.
    let odds = number(&mut client, &format!("SELECT sum(weight) {pulls}"));
    client.run(&format!(
        "CREATE FACTOR even AS SELECT {} FROM person a, person b WHERE a.id = 'r1' AND b.id = 'r2' AND a.entity = b.entity",
        -odds
    ));
    let (probability, _) = client.probabilities(&format!("{PAIRS} WHERE a.id = 'r1'"))["r1 | r2"];
    assert!(odds > 5.0 && (probability - 0.5).abs() < 0.06, "{odds}, {probability}");
}

/// Writes compare their rows by the frequencies of the last search, so they match a fresh model only nearly until training.
#[test]
fn pairs_after_random_writes_match_those_of_a_model_made_afresh() {
    let pairs = "SELECT * FROM m_pairs ORDER BY a, b";
    for seed in 0..std::env::var("MARGINALIA_CASES").map_or(3, |cases| cases.parse().unwrap()) {
        let (random, mut live, mut fresh) = (&mut Random::seed_from_u64(seed), people(), people());
        live.run("TRAIN MODEL m");
        fresh.run("DROP MODEL m");
        for step in 0..10 {
            let [row, other] = [(); 2].map(|()| format!("'r{}'", random.random_range(0..300)));
            let (values, new) = ("truth, \"First name\", last, born, city", format!("'new{step}', 10 + {step}"));
            let write = match random.random_range(0..5) {
                0 => format!("INSERT INTO person SELECT {new}, {values} FROM person WHERE id = {row}"),
                1 => format!("INSERT INTO person SELECT {new}, {values} FROM person WHERE id = 'new{}'", step - 1),
                2 => format!("INSERT INTO person VALUES ({new}, -1, '{}', '{}')", word(random), word(random)),
                3 => format!("DELETE FROM person WHERE id = {row}"),
                _ => format!(
                    "UPDATE person p SET source = 10 + {step}, \"First name\" = o.\"First name\", last = o.last, born = o.born
                     FROM person o WHERE p.id = {row} AND o.id = {other}"
                ),
            };
            live.run(&write);
            fresh.run(&write);
        }
        fresh.run(&format!("{PEOPLE_MODEL}; TRAIN MODEL m"));
        let answers = [live.probabilities(PAIRS), fresh.probabilities(PAIRS)];
        for pair in answers.iter().flat_map(|answer| answer.keys()) {
            let [kept, afresh] = answers.each_ref().map(|answer| answer.get(pair).map_or(0.0, |it| it.0));
            assert!((kept - afresh).abs() < 0.35, "seed {seed}: {pair} has {kept}, and {afresh} afresh");
        }
        assert_eq!(live.rows("SELECT a, b FROM m_pairs GROUP BY a, b HAVING count(*) > 1 OR a >= b"), [""; 0]);
        live.run("TRAIN MODEL m");
        assert!(
            [pairs, PAIRS].into_iter().all(|sql| live
                .rows(sql)
                .into_iter()
                .sorted()
                .eq(fresh.rows(sql).into_iter().sorted()))
        );
    }
}

#[test]
fn a_write_that_is_rolled_back_leaves_no_trace_in_later_pairs() {
    let copy = "INSERT INTO person SELECT id || '+', 9, truth, \"First name\", last, born, city FROM person";
    let [plain, undone] = [String::new(), format!("BEGIN; {copy}; ROLLBACK;")].map(|undone| {
        people().rows(&format!("TRAIN MODEL m; {undone} {copy} WHERE id = 'r6'; SELECT * FROM m_pairs ORDER BY a, b"))
    });
    assert!(plain == undone);
}

#[test]
fn a_new_row_or_a_verdict_grounds_only_its_blocks() {
    let mut client = people();
    client.run(&format!("TRAIN MODEL m; {PAIRS}"));
    for write in [
        "INSERT INTO person SELECT 'new', 9, truth, \"First name\", last, born, city FROM person WHERE id = 'r6'",
        "INSERT INTO m_verdicts VALUES ('r1', 'r2', false), ('r0', 'r4', true)",
        "DELETE FROM person WHERE id = 'r7'",
    ] {
        let before = client.database.engine().statistics().cells_grounded;
        client.run(&format!("{write}; {PAIRS}"));
        let grounded = client.database.engine().statistics().cells_grounded - before;
        assert!((1..20).contains(&grounded), "{write}: {grounded}");
    }
}

#[test]
fn the_printed_model_of_duplicates_gives_the_same_answers() {
    let mut client = people();
    let (script, training) = (client.row("SHOW CREATE MODEL m"), "TRAIN person SET entity = truth");
    let before = client.rows(&format!("{training}; {PAIRS} ORDER BY 1, 2"));
    assert_eq!(client.rows(&format!("DROP MODEL m; {script} {training}; {PAIRS} ORDER BY 1, 2")), before);
}

/// Far more copies than any row is compared with.
#[test]
fn a_record_that_is_repeated_very_often_is_one_cluster() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE r (id BIGINT PRIMARY KEY, name TEXT, code TEXT, town TEXT, mail TEXT);
         INSERT INTO r SELECT value, substr(n, 1, 8), substr(n, 9, 8), substr(n, 17, 8), substr(n, 25)
         FROM (SELECT value, md5(CAST(greatest(value, 250) AS TEXT)) AS n FROM generate_series(1, 8000)) numbers;
         CREATE MODEL m ON r (entity) USING duplicates WITH (compare = 'name, code, town, mail'); TRAIN MODEL m",
    );
    assert_eq!(client.row("SELECT count(*), max(id) FROM likeliest_world('r') WHERE entity = 1"), "250 | 250");
}

#[test]
fn a_model_of_duplicates_names_what_is_wrong() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, name TEXT, flag BOOLEAN UNCERTAIN); CREATE TABLE keyless (name TEXT)",
    );
    for (rest, fault) in [
        ("t (entity) USING duplicates", "lists from 1 to 32 columns"),
        ("t (entity) USING duplicates WITH (compare = 'nmae')", "\"nmae\" of table \"t\" does not exist"),
        ("t (entity) USING duplicates WITH (compare = 'flag')", "must be certain"),
        ("t (flag) USING duplicates WITH (compare = 'name')", "is not one CLUSTER column"),
        ("keyless (entity) USING duplicates WITH (compare = 'name')", "needs a primary key"),
        ("t (entity) USING citations", "one CLUSTER column, and then one column of values"),
        ("t (entity) USING duplicates WITH (compare = 'name'); TRAIN MODEL m", "nothing to train on"),
    ] {
        let error = client.error(&format!("CREATE MODEL m ON {rest}"));
        assert!(error.message.contains(fault), "{rest}: {error:?}");
    }
}

/// 24 papers by four authors, each cited three times, with venues that tell nothing. Those from 16 on are the test.
/// The names are long enough to make many candidates of different papers, from which training learns what parts them.
fn citations(joint: &str) -> Client {
    let (random, mut words) = (&mut Random::seed_from_u64(2), Vec::new());
    let mut phrase = |length: usize| (0..length).map(|_| word(random)).join(" ");
    let (authors, venues) = ([(); 4].map(|()| phrase(3)), [(); 5].map(|()| phrase(3)));
    for (paper, title) in (0..24).map(|paper| (paper, phrase(4 + paper % 2))) {
        for id in 3 * paper..3 * paper + 3 {
            let fields =
                [format!("A. {}.", authors[paper % 4]), format!("{title}."), format!("In {}.", venues[id % 5])];
            for (field, text) in ["author", "title", "venue"].iter().zip(fields) {
                text.split(' ').for_each(|it| words.push(format!("({}, {id}, '{it}', '{field}')", words.len())));
            }
        }
    }
    let mut client = Client::in_memory();
    client.run(&format!(
        "CREATE TABLE citation (id BIGINT PRIMARY KEY, truth BIGINT); INSERT INTO citation SELECT value, value / 3 FROM generate_series(0, 71);
         CREATE TABLE word (n BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, truth TEXT); INSERT INTO word VALUES {};
         CREATE MODEL cites ON citation (paper), word (field) USING citations WITH (joint = '{joint}')",
        words.join(", ")
    ));
    client
}

const TRAIN_CITATIONS: &str =
    "TRAIN citation SET paper = truth WHERE id < 48, word SET field = truth WHERE doc_id < 48";

#[test]
fn citations_are_cut_into_fields_and_matched_by_their_titles() {
    let [isolated, joint] = ["none", "full"].map(|joint| {
        let mut client = citations(joint);
        client.run(TRAIN_CITATIONS);
        let fields = "SELECT avg(CAST(field = truth AS INT)) FROM likeliest_world('word') WHERE doc_id >= 48";
        assert!(number(&mut client, fields) > 0.98, "{joint}");
        number(&mut client, "SELECT f1 FROM evaluate('citation', 'paper', 'truth', 'id >= 48')")
    });
    assert!(joint > 0.95 && joint >= isolated, "{joint} and {isolated}");
}

#[test]
fn only_joint_factors_let_fields_decide_which_citations_match() {
    let [isolated, joint] = ["none", "full"].map(|joint| {
        let mut client = citations(joint);
        client.run(TRAIN_CITATIONS);
        // Two citations of one paper differ in their venues. Evidence then says that those are their titles.
        let pair = "SELECT expected(count(*)) FROM citation a, citation b WHERE a.id = 48 AND b.id = 49 AND a.paper = b.paper";
        let together = |client: &mut Client| number(client, pair);
        client.run("UPDATE word SET field = truth WHERE doc_id IN (48, 49, 50)");
        let before = together(&mut client);
        client.run("UPDATE word SET field = CASE truth WHEN 'title' THEN 'venue' WHEN 'venue' THEN 'title' ELSE truth END WHERE doc_id IN (48, 49, 50)");
        [before, together(&mut client)]
    });
    assert!(isolated[0] > 0.9 && (isolated[0] - isolated[1]).abs() < 0.05, "{isolated:?} {joint:?}");
    assert!(joint[0] > 0.9 && joint[1] < joint[0] - 0.2, "{isolated:?} {joint:?}");
}

#[test]
fn phrases_and_pairs_do_not_depend_on_how_words_are_cut() {
    let texts = [
        "Okafor,M.(1994).The monk's tides:a first count.Report CL-TR-90-100, pp. 40--55.",
        "M. Okafor. “The monks' tides: a first count”. Coastal Letters, 40 - 55, 1994.",
        "M. Okafor. The monks' tides, a second account. Report CL-TR-40-55, 1995.",
    ];
    let [whole, words, marks] = [r".+", r"\S+", r"\w+|\S"].map(|token| {
        let mut client = Client::in_memory();
        client.run(&format!(
            "CREATE TABLE citation (id BIGINT PRIMARY KEY, text TEXT); INSERT INTO citation VALUES {};
             CREATE TABLE word (n BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, field TEXT UNCERTAIN ('title', 'other'));
             INSERT INTO word (n, doc_id, string) SELECT 100 * id + place, id, tokens[place] FROM (
               SELECT *, generate_subscripts(tokens, 1) AS place
               FROM (SELECT id, string_to_array(regexp_replace(text, '({token})', '\\1|', 'g'), '|') AS tokens FROM citation) cut
             ) places;
             CREATE MODEL cites ON citation (paper), word (field) USING citations",
            texts.iter().enumerate().map(|(id, text)| format!("({id}, $${text}$$)")).format(", ")
        ));
        let pairs = "SELECT a, b, pages_level, a_near, a_same, b_near, b_same FROM cites_pairs WHERE a = 0 ORDER BY b";
        [client.rows("SELECT doc_id, number, text FROM cites_phrases ORDER BY 1, 2"), client.rows(pairs)]
    });
    assert_eq!(whole[0][..2], ["0 | 3 | themonkstidesafirstcount", "0 | 4 | reportcltr90100"]);
    assert_eq!(whole[1], ["0 | 1 | 7 | 8 | 8 | 4 | 4", "0 | 2 | NULL | 24 | 0 | 20 | 0"]);
    assert!(whole == words && words == marks, "{words:?} {marks:?}");
}

/// Trained, and with copies of a citation from the key 100 on.
fn with_copies_of_a_citation(count: usize) -> Client {
    let mut client = citations("full");
    client.run(&format!(
        "{TRAIN_CITATIONS}; INSERT INTO citation SELECT 99 + value FROM generate_series(1, {count});
         INSERT INTO word SELECT 100 * id + place, id, string
         FROM citation, (SELECT row_number() OVER (ORDER BY n) AS place, string FROM word WHERE doc_id = 70) w WHERE id >= 100"
    ));
    client
}

/// There are far more ways to scatter so many than their pairs alone would outweigh.
#[test]
fn a_paper_that_is_cited_very_often_is_one_in_sampled_worlds() {
    let mut client = with_copies_of_a_citation(150);
    let papers = number(&mut client, "SELECT expected(count(DISTINCT paper)) FROM citation WHERE id >= 100");
    assert!(papers < 1.5, "{papers}");
}

/// Training cannot weigh against that pull, so it would merge the reports of a series.
#[test]
fn an_exemplar_pulls_no_citation_of_another_year_or_title() {
    let mut client = with_copies_of_a_citation(20);
    client.run(
        "INSERT INTO word SELECT 100 * id + 99, id, CASE id WHEN 118 THEN '1995' ELSE '1994' END FROM citation WHERE id >= 100;
         UPDATE word SET string = 'xxxxxxxx' WHERE n = 11905;
         UPDATE word SET field = 'title' WHERE doc_id >= 100 AND n % 100 BETWEEN 5 AND 9;
         INSERT INTO word VALUES (100000, 69, '1990'), (100001, 70, '1990'), (100002, 71, '1990')",
    );
    let followers = client.rows("SELECT followers FROM cites_pairs WHERE a = 100 AND b >= 117 ORDER BY b");
    assert_eq!(followers, ["18", "0", "18"]);
    let pulls = [117, 118, 119].map(|other| {
        let pull = format!("FROM why('citation', 'paper', 100, {other}) WHERE factor = 'cites_exemplars'");
        number(&mut client, &format!("SELECT coalesce(sum(weight), 0) {pull}"))
    });
    assert!((pulls[0] - 18f64.ln()).abs() < 1e-6 && pulls[1] == 0.0 && pulls[2].abs() < 1e-6, "{pulls:?}");
}

/// With the years, most pairs become candidates, and training has seen no false one. All of them together must not pay
/// for calling a title that differs a venue, or a shared author a title.
#[test]
fn many_unlike_candidates_do_not_outweigh_the_words_of_a_field() {
    let mut client = with_copies_of_a_citation(20);
    client.run(
        "UPDATE citation SET truth = 23 WHERE id >= 100;
         INSERT INTO word SELECT 100 * id + 99, id, CASE id WHEN 118 THEN '1995' ELSE '1994' END FROM citation WHERE id >= 100",
    );
    assert!(
        number(&mut client, "SELECT count(*) FROM cites_pairs WHERE candidate AND b < 72 AND a / 3 <> b / 3") > 500.0
    );
    assert_eq!(number(&mut client, "SELECT f1 FROM evaluate('citation', 'paper', 'truth')"), 1.0);
    assert_eq!(client.row("SELECT count(*) FROM likeliest_world('word') WHERE field <> truth"), "0");
}

#[test]
fn citations_are_candidates_though_their_years_say_nothing() {
    let mut client = citations("full");
    client.run(&format!(
        "{TRAIN_CITATIONS}; INSERT INTO word SELECT 100000 + id, id, '1990' FROM citation WHERE id >= 60"
    ));
    assert_eq!(number(&mut client, "SELECT f1 FROM evaluate('citation', 'paper', 'truth')"), 1.0);
}

#[test]
fn the_column_of_a_tokens_citation_may_have_any_name() {
    for name in ["text", "number", "middle", "token", "place"] {
        let mut client = Client::in_memory();
        client.run(&format!(
            "CREATE TABLE citation (id BIGINT PRIMARY KEY); INSERT INTO citation VALUES (1), (2);
             CREATE TABLE word (n BIGINT PRIMARY KEY, {name} BIGINT, string TEXT, truth TEXT);
             INSERT INTO word VALUES (1, 1, 'Okafor.', 'author'), (2, 1, 'Tidewatching.', 'title'), (3, 2, 'Okafor,', 'author');
             CREATE MODEL cites ON citation (paper), word (field) USING citations WITH (doc_id = '{name}');
             INSERT INTO word VALUES (4, 2, 'Tidewatching', 'title'); TRAIN citation SET paper = 1, word SET field = truth"
        ));
        assert_eq!(client.rows("SELECT middle, doc_id FROM cites_phrases ORDER BY 1"), ["2 | 1", "4 | 2"], "{name}");
        assert_eq!(client.row("SELECT count(*) FROM cites_surroundings"), "4", "{name}");
    }
}

#[test]
fn the_printed_model_of_citations_gives_the_same_answers() {
    let mut client = citations("full");
    assert!(client.error("TRAIN word SET field = truth").message.contains("true clusters are needed too"));
    let (script, world) = (client.row("SHOW CREATE MODEL cites"), "SELECT id, paper FROM likeliest_world('citation')");
    let before = client.rows(&format!("{TRAIN_CITATIONS}; {world}"));
    assert_eq!(client.rows(&format!("DROP MODEL cites; {script} {TRAIN_CITATIONS}; {world}")), before);
}
