use arrow::datatypes::DataType::{Int32, Int64, Utf8View};
use itertools::Itertools;
use marginalia_base::Format;
use marginalia_formats::Target;

use crate::{assert_refused, load, people, table, uncertain};

fn tagged(file: &str, labels: &[&str]) -> String {
    let mut target = table(&[("string", Utf8View), ("truth", Utf8View)]);
    target.columns.extend((!labels.is_empty()).then(|| uncertain("label", labels)));
    load(&Format::Conll, file, &target).unwrap().join(" ")
}

#[test]
fn every_layout_gives_the_same_tokens() {
    let layouts = [
        "# O\nAl B-PER\nBo I-PER\n",
        "#\tO\r\nAl\tB-PER\r\nBo\tI-PER\r\n\t\r\n",
        "# source = news\n# O\nAl I-PER\nBo I-PER\n\n-DOCSTART- O\n",
        "-DOCSTART- -X- -X- O\n\n# SYM O O\nAl NNP B-NP I-PER\nBo NNP I-NP I-PER\n",
        "0\t#\tO\n1\tAl\tB-PER\n2\tBo\tE-PER\n",
        "# newdoc id = 1\n# text = # Al Bo\n1\t#\tO\t-\t-\n2-3\tAlBo\t_\t-\t-\n2\tAl\tB-PER\t-\tx\n3\tBo\tL-PER\t-\tx\n",
        "1\t#\tO\tO\n2\tAl\tB-PER\tO\n3\tBo\tI-PER\tB-LOC\n",
        "# O\nAl PER\nBo PER",
    ];
    for file in layouts {
        assert_eq!(tagged(file, &[]), "#|O Al|B-PER Bo|I-PER", "{file}");
    }
    assert_eq!(tagged("Al\nBo\n", &[]), "Al|~ Bo|~");
}

#[test]
fn tags_take_the_scheme_of_the_labels() {
    let file = "a S-PER\nb B-PER\nc E-PER\nd I-PER\ne I-LOC\nf _\ng I-LOC\n\nh I-LOC\n";
    let bio = "a|B-PER b|B-PER c|I-PER d|B-PER e|B-LOC f|~ g|B-LOC h|B-LOC";
    assert_eq!(tagged(file, &["O", "B-PER", "I-PER"]), bio);
    assert_eq!(tagged(file, &["O", "PER"]), "a|PER b|PER c|PER d|PER e|LOC f|~ g|LOC h|LOC");
}

#[test]
fn numbering_goes_on_from_the_table() {
    let columns = table(&[("tok_id", Int32), ("doc_id", Int64), ("sent_id", Int64), ("string", Utf8View)]).columns;
    let target = Target { columns, next_tok_id: 100, next_doc_id: 10, next_sent_id: 20, ..Target::default() };
    let numbers = |file| load(&Format::Conll, file, &target).unwrap();
    assert_eq!(numbers("a O\n\n\nb O\nc O\n"), ["100|10|20|a", "101|11|21|b", "102|11|21|c"]);
    let marked = ["100|10|20|a", "101|10|21|b", "102|11|22|c"];
    assert_eq!(numbers("-DOCSTART- O\n\na O\n\nb O\n\n-DOCSTART- O\n\nc O\n"), marked);
    assert_eq!(numbers("a O\n\nb O\n\n-DOCSTART- O\n\nc O\n\n-DOCSTART- O\n"), marked);
    assert_refused(load(&Format::Conll, "a O\nb O\nc\n", &target), "line 3: expected 2 fields");
    assert_refused(load(&Format::Text, "a", &people()), "no column \"string\"");
}

fn sentences(text: &str) -> Vec<String> {
    let rows = load(&Format::Text, text, &table(&[("sent_id", Int64), ("string", Utf8View)])).unwrap();
    let sentences = rows.iter().map(|row| row.split_once('|').unwrap()).chunk_by(|(sentence, _)| *sentence);
    sentences.into_iter().map(|(_, words)| words.map(|(_, word)| word).join(" ")).collect()
}

#[test]
fn abbreviations_do_not_end_sentences() {
    let text = "Mr. J. Smith's firm paid $3.50 in the U.S. Senate. He left the U.S. The rest, said I. Bob didn't!";
    let expected = ["Mr. J. Smith 's firm paid $ 3.50 in the U.S. Senate .", "He left the U.S.", "The rest , said I ."];
    assert_eq!(sentences(text), [&expected[..], &["Bob didn't !"]].concat());
    assert_eq!(sentences("Hän tuli. 你好。再见"), ["Hän tuli .", "你 好 。", "再 见"]);
}

#[test]
fn wrapped_lines_join_and_headings_stand_apart() {
    let text = "A Visit\nOn Monday the council heard from Maria\nOkafor, who spoke at length\n\nThe end";
    let expected = ["A Visit", "On Monday the council heard from Maria Okafor , who spoke at length", "The end"];
    for line_end in ["\n", "\r\n", " \n", "\r"] {
        assert_eq!(sentences(&text.replace('\n', line_end)), expected);
    }
}

#[test]
fn offsets_count_characters() {
    let text = "Zoë’s 👩‍💻\r\nmet  Dr. Ünal.\n\n".repeat(2000);
    let characters = text.chars().collect_vec();
    let rows = load(&Format::Text, &text, &table(&[("string", Utf8View), ("start", Int64), ("stop", Int64)])).unwrap();
    assert_eq!(rows.len(), 7 * 2000);
    for (string, start, stop) in rows.iter().map(|row| row.split('|').collect_tuple().unwrap()) {
        assert_eq!(String::from_iter(&characters[start.parse().unwrap()..stop.parse().unwrap()]), string);
    }
}

#[test]
fn long_runs_take_linear_time() {
    assert_eq!(sentences(&format!("One.{}Two", " ".repeat(1 << 20))), ["One .", "Two"]);
    assert_eq!(sentences(&format!("One.{}", ")".repeat(1 << 16))).len(), 1);
}

#[test]
fn a_field_is_a_tag_only_if_its_column_looks_like_tags() {
    let words = ["Mira", "Tolland", "left", "Ely", "."];
    let bio = ["B-PER", "I-PER", "O", "B-LOC", "O"];
    let file = |line: &str, tags: [&str; 5]| {
        let filled =
            |at: usize| line.replace("{n}", &(at + 1).to_string()).replace("{w}", words[at]).replace("{t}", tags[at]);
        (0..5).map(filled).join("\n")
    };
    let conllu = |lemma: &str, last: &str| format!("{{n}}\t{{w}}\t{lemma}\tX\t_\t_\t0\tdep\t_\t{last}");
    let files = [
        file("{t} {w}", bio),
        file("{w} {t}", ["PER-B", "PER-I", "O", "LOC-B", "O"]),
        file("{w} {t}", ["b-per", "i-per", "o", "b-loc", "o"]),
        file("{w} {t}", ["B-PER", "I-PER", "0", "B-LOC", "0"]),
        file(&conllu("x", "name={t}"), bio),
        file(&conllu("x", "SpaceAfter=No|NER={t}"), bio),
        format!("token\tlabel\n{}", file("{w}\t{t}", bio)),
        format!("# id x\tdomain=en\n{}", file("{w}\t{t}", bio)),
        format!("## a comment\n##source news\n{}", file("{w} {t}", bio)),
        file("doc7 {w} {t}", bio),
        file("{w} S {t}", bio),
        file("doc7 0 {n} {w} NN {t}", bio),
        file("{w},{t}", bio),
        file("{w}|{t}", bio),
    ];
    for file in files {
        assert_eq!(tagged(&file, &[]), "Mira|B-PER Tolland|I-PER left|O Ely|B-LOC .|O", "{file}");
    }
    let bare = file("{w} {t}", ["B", "I", "O", "B", "O"]);
    assert_eq!(tagged(&bare, &[]), "Mira|B-NAME Tolland|I-NAME left|O Ely|B-NAME .|O");
    assert_eq!(tagged("Mi Person\n##ra Person\nleft O\nus O", &[]), "Mi|B-Person ##ra|I-Person left|O us|O");
    assert_eq!(tagged("Tag tag O\nis be O\nBo Bo B-PER", &[]), "Tag|O is|O Bo|B-PER");
    let attributes = file(&conllu("x", "{t}"), ["NER=B-PER", "NER=I-PER", "Translit=x", "NER=B-LOC", "NER=O"]);
    assert_eq!(tagged(&attributes, &[]), "Mira|B-PER Tolland|I-PER left|~ Ely|B-LOC .|O");
    let lemmas = file(&conllu("{t}", "_"), ["Mira", "Tolland", "leave", "O", "."]);
    assert_eq!(tagged(&lemmas, &[]), "Mira|~ Tolland|~ left|~ Ely|~ .|~");

    let target = table(&[("string", Utf8View)]);
    assert!(load(&Format::Text, "Sim. O povo saiu.\n\nFoi. O carro ficou.\n\nChoveu. O rio subiu.", &target).is_ok());
    let brackets = file("doc 0 {n} {w} NN {t}", ["(PERSON*", "*)", "*", "(GPE)", "*"]);
    assert_refused(load(&Format::Conll, brackets, &target), "OntoNotes");
    assert_refused(load(&Format::Conll, file("{w} {t}", ["1", "2", "0", "5", "0"]), &target), "holds numbers");
    assert_refused(load(&Format::Text, file("{w} {t}", bio), &target), "look like tokens with their tags");
    assert_refused(load(&Format::Tsv, file("{w}\t{t}", bio), &target), "look like tokens with their tags");
}

#[test]
fn tokens_come_from_json_lines() {
    let expected = "Zoë|B-PER Bo|I-PER left|O Ely|B-LOC .|O";
    let listed =
        |tags: &str| format!(r#"{{"id": 1, "tokens": ["Zoë", "Bo", "left", "Ely", "."], "ner_tags": {tags}}}"#);
    assert_eq!(tagged(&listed(r#"["B-PER", "I-PER", "O", "B-LOC", "O"]"#), &[]), expected);
    let ranges = r#"{"text": "Zoë Bo left Ely.", "label": [[12, 15, "LOC"], [0, 6, "PER"]]}"#;
    assert_eq!(tagged(ranges, &[]), expected);

    let mut target = table(&[("string", Utf8View), ("truth", Utf8View)]);
    assert_refused(load(&Format::Conll, listed("[1, 2, 0, 3, 0]"), &target), "line 1: the tag 1 has no name");
    assert_refused(load(&Format::Conll, ranges.replace("[12,", "[5,"), &target), "overlaps another");
    target.options.labels = ["O", "B-PER", "I-PER", "B-LOC"].map(String::from).to_vec();
    assert_eq!(load(&Format::Conll, listed("[1, 2, 0, 3, 0]"), &target).unwrap().join(" "), expected);
    let places = load(&Format::Conll, format!("{ranges}\n{ranges}"), &table(&[("string", Utf8View), ("start", Int64)]));
    assert_eq!(places.unwrap()[5..], ["Zoë|0", "Bo|4", "left|7", "Ely|12", ".|15"]);
}

#[test]
fn names_are_not_cut_and_take_in_nothing_else() {
    for (text, expected) in [
        (
            "Jean-Luc Moreau left Coca-Cola's arm for AT&T - or A & B.",
            "Jean-Luc Moreau left Coca-Cola 's arm for AT&T - or A & B.",
        ),
        ("He saw _Hamburg_ and __New York__, not snake_case", "He saw _ Hamburg _ and __ New York __ , not snake_case"),
        ("\u{202b}Ada\u{200f} \u{200e}Byron\u{202c} left", "Ada Byron left"),
        (
            "L'Europe et l’Italie qu'Anne aime, O'Brien d'accord",
            "L' Europe et l’ Italie qu' Anne aime , O'Brien d'accord",
        ),
        ("well--so Ann-", "well - - so Ann -"),
    ] {
        assert_eq!(sentences(text), [expected]);
    }
    let names = ["Ada Lovelace", "Alan Turing", "Grace Hopper", "Edsger Dijkstra"];
    assert_eq!(sentences(&names.join("\n")), names);
}
