//! `duplicates` with no labels, on invented tables in which different things have much in common.

use itertools::{Itertools, izip};
use marginalia_tests::Client;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

type Record = Vec<String>;

fn word(random: &mut Random) -> String {
    let letter = |random: &mut Random, letters: &str| char::from(*letters.as_bytes().choose(random).unwrap());
    (0..4).flat_map(|_| [letter(random, "bdfgklmnprstvz"), letter(random, "aeiou")]).collect()
}

fn date(random: &mut Random) -> String {
    format!("19{}-0{}-{}", random.random_range(30..99), random.random_range(1..10), random.random_range(10..29))
}

/// Each person's first name, surname, date of birth, street and telephone.
fn households(sizes: impl Iterator<Item = usize>, random: &mut Random) -> Vec<Record> {
    let household = |size: usize| {
        let (last, street) = (word(random), format!("{} {} Road", random.random_range(1..99), word(random)));
        let phone = random.random_range(1_000_000..9_999_999).to_string();
        (0..size).map(|_| vec![word(random), last.clone(), date(random), street.clone(), phone.clone()]).collect_vec()
    };
    sizes.flat_map(household).collect()
}

/// Every fourth record gets a copy, with a slip in its first or second column.
fn with_copies(things: Vec<Record>) -> Vec<(usize, Record)> {
    let mut rows = things.into_iter().enumerate().collect_vec();
    for (thing, mut copy) in rows.clone().into_iter().step_by(4) {
        copy[thing / 4 % 2].remove(3);
        rows.push((thing, copy));
    }
    rows
}

fn trained(rows: &[(usize, Record)]) -> Client {
    let columns = (0..rows[0].1.len()).map(|column| format!("c{column}")).collect_vec();
    let values = rows.iter().enumerate().map(|(id, (truth, row))| format!("({id}, {truth}, '{}')", row.join("', '")));
    let mut client = Client::in_memory();
    client.run(&format!(
        "CREATE TABLE r (id INT PRIMARY KEY, truth INT, {} TEXT); INSERT INTO r VALUES {};
         CREATE MODEL m ON r (entity) USING duplicates WITH (compare = '{}'); TRAIN MODEL m",
        columns.join(" TEXT, "),
        values.format(", "),
        columns.join(", ")
    ));
    client
}

/// How far the estimate of the number of things is from the truth: its mean, and the ends of its 99% interval.
fn errors(client: &mut Client) -> [f64; 3] {
    let row = client.row(
        "SELECT n - things, n_low - things, n_high - things
         FROM (SELECT estimate(count(DISTINCT entity), 0.99) AS n FROM r) a, (SELECT count(DISTINCT truth) AS things FROM r) b",
    );
    row.split(" | ").map(|number| number.parse().unwrap()).collect_array().unwrap()
}

#[track_caller]
fn assert_counted(rows: &[(usize, Record)]) {
    let mut client = trained(rows);
    let [mean, low, high] = errors(&mut client);
    assert!(low <= 0.0 && 0.0 <= high, "{mean} [{low}, {high}]");
    let is_best_right = "SELECT abs(count(DISTINCT entity) - count(DISTINCT truth)) < 3 FROM likeliest_world('r')";
    assert_eq!(client.row(is_best_right), "true");
}

#[test]
fn the_people_of_a_household_stay_apart() {
    let random = &mut Random::seed_from_u64(1);
    let families = households((0..120).map(|home| 1 + home % 4), random);
    assert_counted(&families.iter().cloned().enumerate().collect_vec());
    let full_name = |row: &Record| vec![format!("{} {}", row[0], row[1]), row[3].clone(), row[4].clone()];
    assert_counted(&with_copies(families.iter().map(full_name).collect()));
    assert_counted(&with_copies(families));
    assert_counted(&with_copies(households((0..300).map(|home| 1 + usize::from(home % 10 == 0)), random)));
}

#[test]
fn someone_who_has_moved_is_still_one_person() {
    let random = &mut Random::seed_from_u64(2);
    let people = households([1; 300].into_iter(), random);
    let mut rows = with_copies(people.into_iter().map(|row| [row, vec![word(random)]].concat()).collect());
    for (_, copy) in rows[300..].iter_mut().step_by(3) {
        let home = households([1].into_iter(), random).remove(0);
        copy.splice(3.., [home[3].clone(), home[4].clone(), word(random)]);
    }
    assert_counted(&rows);
}

#[test]
fn a_move_is_found_by_two_names_alone() {
    let people = households([1; 300].into_iter(), &mut Random::seed_from_u64(9));
    let mut rows = with_copies(people.iter().map(|row| [&row[..2], &row[3..]].concat()).collect());
    let homes = households([1; 30].into_iter(), &mut Random::seed_from_u64(10));
    rows.extend((1..).step_by(4).zip(homes).map(|(at, home)| (at, [&people[at][..2], &home[3..]].concat())));
    assert_counted(&rows);
}

/// First names are the commoner, so the other is the surname.
#[test]
fn a_changed_surname_is_likely_the_same_person() {
    let random = &mut Random::seed_from_u64(11);
    let (firsts, people) = ((0..60).map(|_| word(random)).collect_vec(), households([1; 300].into_iter(), random));
    let person =
        |row: &Record| vec![firsts.choose(random).unwrap().clone(), row[1].clone(), row[3].clone(), row[4].clone()];
    let mut rows = with_copies(people.iter().map(person).collect());
    for (thing, mut row) in rows[1..80].iter().step_by(4).cloned().collect_vec() {
        row[1] = word(random);
        rows.push((thing, row));
    }
    assert_counted(&rows);
}

#[test]
fn a_row_with_many_gaps_is_likely_a_copy_where_most_rows_are() {
    let random = &mut Random::seed_from_u64(12);
    let [firsts, lasts, towns] = [40, 80, 12].map(|count| (0..count).map(|_| word(random)).collect_vec());
    let mut rows = Vec::new();
    for thing in 0..150 {
        let mut person = [&firsts, &lasts, &towns].map(|pool| pool.choose(random).unwrap().clone()).to_vec();
        person.extend([date(random), format!("{}@example.org", word(random))]);
        for _ in 0..random.random_range(1..8) {
            let copied = |value: &String| match random.random_range(0..20) {
                0..5 => String::new(),
                5..8 => format!("{}{}", &value[..2], &value[3..]),
                _ => value.clone(),
            };
            rows.push((thing, person.iter().map(copied).collect()));
        }
    }
    let mut client = trained(&rows);
    let [mean, low, high] = errors(&mut client);
    assert!(mean.abs() < 4.5 && low <= 0.0 && 0.0 <= high, "{mean} [{low}, {high}]");
    client.run("UPDATE weights.m_clusters SET weight = 0");
    assert!(errors(&mut client)[0] > 7.5, "pairs alone leave such rows out");
}

/// No value is rare, and the copy has just one right.
#[test]
fn a_copy_with_a_slip_in_most_columns_is_compared() {
    let random = &mut Random::seed_from_u64(14);
    let pools = [(); 6].map(|()| (0..40).map(|_| word(random)).collect_vec());
    let mut person = |_| pools.iter().map(|pool| pool.choose(random).unwrap().clone()).collect_vec();
    let mut rows = (0..16_000).map(&mut person).enumerate().collect_vec();
    for thing in 0..50 {
        let mut copy = rows[thing].1.clone();
        copy[1..].iter_mut().for_each(|value| value.insert(1 + thing % 7, char::from(b'a' + (thing % 26) as u8)));
        rows.push((thing, copy));
    }
    assert_eq!(trained(&rows).row("SELECT count(*) FROM m_pairs WHERE b = a + 16000"), "50");
}

#[test]
fn a_town_alone_does_not_join_the_rows_of_a_tiny_table() {
    let rows = [
        (0, ["Margaret Okafor", "1961-03-14", "Leeds"]),
        (0, ["Margret Okafor", "1961-03-14", "Leeds"]),
        (1, ["Priya Raman", "1975-07-30", "Bath"]),
        (2, ["Tom Hale", "", "Leeds"]),
        (3, ["Wei Zhang", "1992-01-19", "Hull"]),
    ];
    let mut client = trained(&rows.map(|(thing, row)| (thing, row.map(String::from).to_vec())));
    assert_eq!(client.rows("SELECT entity FROM likeliest_world('r') ORDER BY id"), ["0", "0", "2", "3", "4"]);
}

#[test]
fn training_warns_of_columns_that_cannot_tell_rows_apart() {
    let random = &mut Random::seed_from_u64(13);
    let pool = (0..12).map(|_| word(random)).collect_vec();
    let kinds = (0..200).map(|thing| (thing, pool.sample(random, 2).cloned().collect())).collect_vec();
    assert!(trained(&kinds).run("TRAIN MODEL m").notices[0].contains("cannot tell rows apart"));

    let people = with_copies(households([1; 200].into_iter(), random));
    assert_eq!(trained(&people).run("TRAIN MODEL m").notices, [""; 0]);
    let names = (0..300).map(|row| (row % 200, people[row % 200].1[..1].to_vec())).collect_vec();
    let mut client = trained(&names);
    assert!(client.run("TRAIN MODEL m").notices[0].contains("cannot tell a copy from a namesake"));
    assert_eq!(client.row("SELECT count(DISTINCT entity) FROM likeliest_world('r')"), "200");
}

#[test]
fn training_warns_that_large_clusters_hide_doubt() {
    let people = households([1; 30].into_iter(), &mut Random::seed_from_u64(15));
    let rows = people.into_iter().enumerate().flat_map(|row| vec![row; 15]).collect_vec();
    assert!(trained(&rows).run("TRAIN MODEL m").notices[0].contains("most rows have over 10 copies"));
}

#[test]
fn a_stand_in_for_a_missing_value_says_nothing() {
    let mut rows = with_copies(households([1; 300].into_iter(), &mut Random::seed_from_u64(3)));
    for (_, stranger) in rows[1..120].iter_mut().step_by(4) {
        stranger.splice(2.., ["1900-01-01", "NA", "0000000"].map(String::from));
    }
    assert_counted(&rows);
}

#[test]
fn a_customer_with_many_addresses_has_no_stand_ins() {
    let random = &mut Random::seed_from_u64(8);
    let mut rows = households([1; 200].into_iter(), random).into_iter().enumerate().collect_vec();
    for home in households([1; 11].into_iter(), random) {
        let mut copy = rows[0].clone();
        copy.1[3] = home[3].clone();
        rows.push(copy);
    }
    assert_counted(&rows);
}

#[test]
fn a_name_counts_once_where_an_address_is_made_from_it() {
    let random = &mut Random::seed_from_u64(4);
    let [firsts, lasts] = [30, 100].map(|count| (0..count).map(|_| word(random)).collect_vec());
    let contact = |_| {
        let (first, last) = (firsts.choose(random).unwrap(), lasts.choose(random).unwrap());
        let phone = random.random_range(1_000_000..9_999_999).to_string();
        vec![format!("{first} {last}"), phone, format!("{first}.{last}@example.org")]
    };
    assert_counted(&with_copies((0..300).map(contact).collect()));
}

#[test]
fn the_models_of_one_product_stay_apart() {
    let random = &mut Random::seed_from_u64(5);
    let range = |size: usize| {
        let (name, price) = (format!("{} {}", word(random), word(random)), random.random_range(20..400));
        (0..size).map(move |model| vec![format!("{name} X2{model}0"), format!("{}.99", price + 5 * model)])
    };
    let mut client = trained(&with_copies((0..100).map(|it| 1 + it % 4).flat_map(range).collect()));
    // One name and a price that is nearly the same leave a copy in doubt, so the likeliest world misses some.
    assert_eq!(client.row("SELECT \"precision\" > 0.9 FROM evaluate('r', 'entity', 'truth')"), "true");
    let [_, low, high] = errors(&mut client);
    assert!(low <= 0.0 && 0.0 <= high, "[{low}, {high}]");
}

/// Ranges of products in one to three sizes and colours: each one's long name, its description and its price.
fn catalogue(has_codes: bool, random: &mut Random) -> Vec<Record> {
    let range = |range: usize| {
        let [name, description] = [4, 14].map(|words| (0..words).map(|_| word(random)).join(" "));
        let (series, price) = (word(random)[..3].to_owned(), random.random_range(20..900));
        let colours = ["Black", "Silver", "Green"].into_iter().take(1 + range / 3 % 3);
        (0..1 + range % 3).cartesian_product(colours).map(move |(size, colour)| {
            let code = if has_codes { format!("{series}-X{size}40{}", &colour[..1]) } else { String::new() };
            let name = format!("{name} {} inch {colour} {code}", 20 + 6 * size);
            vec![name, description.clone(), format!("{}.99", price * (4 + size))]
        })
    };
    (0..90).flat_map(range).collect()
}

#[test]
fn the_sizes_and_colours_of_a_product_with_a_long_name_stay_apart() {
    for has_codes in [true, false] {
        let mut client = trained(&with_copies(catalogue(has_codes, &mut Random::seed_from_u64(8))));
        assert_eq!(client.row("SELECT f1 > 0.95 FROM evaluate('r', 'entity', 'truth')"), "true", "{has_codes}");
        let [_, low, high] = errors(&mut client);
        assert!(low <= 0.0 && 0.0 <= high, "{has_codes}: [{low}, {high}]");
    }
}

#[test]
fn a_product_is_found_by_its_code_in_another_shops_words() {
    let random = &mut Random::seed_from_u64(9);
    let mut rows = catalogue(true, random).into_iter().enumerate().collect_vec();
    for (thing, row) in rows.clone() {
        let words = row[0].split(' ').collect_vec();
        let name = format!("{} {} {} {}", words[0], words[7].replace('-', ""), words[2], word(random));
        rows.push((thing, vec![name, String::new(), String::new()]));
    }
    assert_eq!(trained(&rows).row("SELECT f1 > 0.95 FROM evaluate('r', 'entity', 'truth')"), "true");
}

#[test]
fn many_copies_of_one_record_do_not_make_its_values_common() {
    let mut rows = with_copies(households([1; 100].into_iter(), &mut Random::seed_from_u64(6)));
    rows.extend(vec![rows[1].clone(); 200]);
    assert_eq!(trained(&rows).row("SELECT count(*) FROM likeliest_world('r') WHERE entity = 1"), "201");
}

/// The same rows may be twins, or people who have taken another name.
#[test]
fn what_the_rows_cannot_settle_is_doubt_until_verdicts_do() {
    for (are_twins, has_copies) in [(true, true), (false, true), (false, false)] {
        let random = &mut Random::seed_from_u64(7);
        let mut rows = with_copies(households([1; 400].into_iter(), random));
        rows.truncate(if has_copies { rows.len() } else { 400 });
        for (thing, mut row) in rows[1..120].iter().step_by(4).cloned().collect_vec() {
            row[0] = word(random);
            rows.push((if are_twins { 1000 + thing } else { thing }, row));
        }
        let mut client = trained(&rows);
        let [_, low, high] = errors(&mut client);
        assert!(low <= 0.0 && 0.0 <= high && high - low > 20.0, "{are_twins}, {has_copies}: [{low}, {high}]");

        client.run(
            "INSERT INTO m_verdicts SELECT a, b, x.truth = y.truth FROM m_pairs JOIN r x ON x.id = a JOIN r y ON y.id = b
             WHERE b IN (SELECT key FROM review($$SELECT count(DISTINCT entity) FROM r$$) LIMIT 15);
             TRAIN MODEL m",
        );
        let [mean, ..] = errors(&mut client);
        assert!(mean.abs() < 2.5, "{are_twins}: {mean}");
        assert!(!are_twins || client.row("SELECT f1 >= 0.97 FROM evaluate('r', 'entity', 'truth')") == "true");
    }
}

/// Each column has pairs that differ in it alone, and each such class would hide the noise from the others.
#[test]
fn copies_that_differ_wholly_in_any_column_are_no_twins() {
    let random = &mut Random::seed_from_u64(16);
    let person = |random: &mut Random| {
        [households([1].into_iter(), random).remove(0), (0..3).map(|_| word(random)).collect()].concat()
    };
    let mut rows = (0..600).map(|thing| (thing, person(random))).collect_vec();
    for (thing, row) in rows[..150].iter().cycle().take(300).cloned().collect_vec() {
        let columns = izip!(row, person(random), [0.12, 0.12, 0.06, 0.06, 0.06, 0.06, 0.06, 0.06]);
        rows.push((
            thing,
            columns.map(|(own, other, noise)| if random.random_bool(noise) { other } else { own }).collect(),
        ));
    }
    assert_counted(&rows);
}

#[test]
fn a_date_in_eight_digits_parts_a_household() {
    let random = &mut Random::seed_from_u64(17);
    let mut rows = Vec::new();
    for home in 0..150 {
        let [last, street, town] = [(); 3].map(|()| word(random));
        for _ in 0..1 + home % 3 {
            let (born, number) = (date(random).replace('-', ""), random.random_range(1_000_000..9_999_999));
            rows.push(vec![word(random), last.clone(), born, street.clone(), town.clone(), number.to_string()]);
        }
    }
    assert_counted(&with_copies(rows));
}

/// Each paper's title, authors, venue and year.
fn papers(count: usize, random: &mut Random) -> Vec<Record> {
    let venues = (0..8).map(|_| word(random)).collect_vec();
    let paper = |_| {
        let [title, authors] = [5, 2].map(|words| (0..words).map(|_| word(random)).join(" "));
        vec![title, authors, venues.choose(random).unwrap().clone(), random.random_range(1990..2000).to_string()]
    };
    (0..count).map(paper).collect()
}

/// The same rows may be of two papers, or of one that is cited in two ways.
#[test]
fn many_pairs_between_a_paper_and_its_later_version_leave_doubt() {
    let random = &mut Random::seed_from_u64(18);
    let mut things = papers(60, random);
    let cited = |things: &[Record], count: usize| {
        let copies = things.iter().enumerate().map(|(thing, row)| vec![(thing % count, row.clone()); 2 + thing % 7]);
        copies.concat()
    };
    assert_eq!(errors(&mut trained(&cited(&things, 60)))[1..], [0.0, 0.0]);
    for first in 0..12 {
        things.push([&things[first][..2], &[word(random), (2001 + first).to_string()]].concat());
    }
    for count in [60, 72] {
        let [mean, low, high] = errors(&mut trained(&cited(&things, count)));
        assert!(low <= 0.0 && 0.0 <= high && high - low < 16.0, "{count}: {mean} [{low}, {high}]");
    }
}

/// Two clean lists, with columns that appear twice a year.
#[test]
fn a_title_that_recurs_is_not_one_thing() {
    let mut things = papers(400, &mut Random::seed_from_u64(19));
    for (column, issue) in (0..4).cartesian_product(1..8) {
        things.push([&things[column][..3], &[(2000 + issue / 2).to_string()]].concat());
    }
    let lists = things.into_iter().enumerate().flat_map(|row| vec![row.clone(); if row.0 % 10 == 9 { 1 } else { 2 }]);
    let mut client = trained(&lists.collect_vec());
    assert!(client.run("TRAIN MODEL m").notices[0].contains("recur among different things"));
    assert_eq!(client.row("SELECT f1 > 0.9 FROM evaluate('r', 'entity', 'truth')"), "true");
    let [mean, low, high] = errors(&mut client);
    assert!(low <= 0.0 && 0.0 <= high, "{mean} [{low}, {high}]");
}

#[test]
fn a_stray_does_not_scatter_the_many_copies_of_a_title() {
    let things = papers(300, &mut Random::seed_from_u64(20));
    let mut rows = things.into_iter().enumerate().flat_map(|row| [row.clone(), row]).collect_vec();
    rows.extend(vec![rows[0].clone(); 40]);
    rows[0].1[3] = "2020".into();
    assert_eq!(
        trained(&rows).row("SELECT count(DISTINCT entity) < 3 FROM likeliest_world('r') WHERE truth = 0"),
        "true"
    );
}

#[test]
fn reworded_copies_with_no_code_are_in_doubt() {
    let random = &mut Random::seed_from_u64(21);
    let mut rows = catalogue(true, random).into_iter().enumerate().collect_vec();
    for (thing, row) in rows.clone().into_iter().filter(|(thing, _)| thing % 5 > 0) {
        let words = row[0].split(' ').collect_vec();
        let code = if random.random_bool(0.75) { words[7].replace('-', "") } else { word(random) };
        let name = format!("{} {code} {} {} {}", words[0], words[2], words[6], word(random));
        rows.push((thing, vec![name, String::new(), String::new()]));
    }
    let mut client = trained(&rows);
    let [mean, low, high] = errors(&mut client);
    assert!(low <= 0.0 && 0.0 <= high, "{mean} [{low}, {high}]");
    assert_eq!(client.row("SELECT f1 > 0.85 FROM evaluate('r', 'entity', 'truth')"), "true");
}

#[test]
fn a_code_with_one_more_digit_is_another_model() {
    let random = &mut Random::seed_from_u64(22);
    let range = |_| {
        let (name, price) = ((0..4).map(|_| word(random)).join(" "), random.random_range(20..900));
        let code = format!("{}{}", &word(random)[..3], random.random_range(10..99));
        [code.clone(), code + "0"].map(|code| vec![format!("{name} {code}"), format!("{price}.99")])
    };
    let things = (0..150).flat_map(range).enumerate().collect_vec();
    assert_counted(&[&things[..], &things[..100]].concat());
}
