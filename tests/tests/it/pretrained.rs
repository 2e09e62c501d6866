//! Pretrained taggers, on tiny models that are built here.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};

use candle_core::{Device, Tensor};
use marginalia_base::{Code, Control, Event};
use marginalia_database::{Database, Options, Role};
use marginalia_tests::Client;
use marginalia_workers::Workers;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::workers::{team, worker};

const TAGS: [&str; 3] = ["O", "I-PER", "I-LOC"];
/// Each piece, and the tag that it leans to.
const PIECES: [(&str, usize); 14] = [
    ("[PAD]", 0),
    ("[UNK]", 0),
    ("[CLS]", 0),
    ("[SEP]", 0),
    ("left", 0),
    ("Ada", 1),
    ("By", 1),
    ("##ron", 2),
    ("Oslo", 2),
    ("##s", 0),
    ("\"", 0),
    ("-", 0),
    ("”", 1),
    ("–", 2),
];
const WIDTH: usize = 8;
const POSITIONS: usize = 12;

/// A one-layer BERT, random but for this: a piece's embedding points along its tag, and the head reads that off.
/// From position 128 on, which it was never tuned on, it sees no name.
fn write_model(folder: &Path, positions: usize) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(3);
    let mut tensors = HashMap::new();
    let mut add = |name: &str, shape: &[usize], lean: &dyn Fn(usize, usize) -> f32| {
        let values =
            (0..shape.iter().product()).map(|at| lean(at / WIDTH, at % WIDTH) + random.random_range(-0.1..0.1));
        tensors.insert(name.to_owned(), Tensor::from_vec(values.collect(), shape, &Device::Cpu).unwrap());
    };
    add("bert.embeddings.word_embeddings.weight", &[PIECES.len(), WIDTH], &|piece, at| {
        f32::from(PIECES[piece].1 == at)
    });
    add("bert.embeddings.position_embeddings.weight", &[positions, WIDTH], &|position, at| {
        3.0 * f32::from(position >= 128 && at == 0)
    });
    add("bert.embeddings.token_type_embeddings.weight", &[2, WIDTH], &|_, _| 0.0);
    add("classifier.weight", &[TAGS.len(), WIDTH], &|tag, at| 2.0 * f32::from(tag == at));
    add("classifier.bias", &[TAGS.len()], &|_, _| 0.0);
    let attention = ["self.query", "self.key", "self.value", "output.dense"].map(|part| format!("attention.{part}"));
    for linear in attention.iter().map(String::as_str).chain(["intermediate.dense", "output.dense"]) {
        add(&format!("bert.encoder.layer.0.{linear}.weight"), &[WIDTH, WIDTH], &|_, _| 0.0);
        add(&format!("bert.encoder.layer.0.{linear}.bias"), &[WIDTH], &|_, _| 0.0);
    }
    for norm in ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"] {
        add(&format!("bert.{norm}.LayerNorm.weight"), &[WIDTH], &|_, _| 1.0);
        add(&format!("bert.{norm}.LayerNorm.bias"), &[WIDTH], &|_, _| 0.0);
    }
    let config = json!({
        "architectures": ["BertForTokenClassification"], "vocab_size": PIECES.len(), "hidden_size": WIDTH,
        "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": WIDTH, "hidden_act": "gelu",
        "max_position_embeddings": positions, "id2label": {"0": TAGS[0], "1": TAGS[1], "2": TAGS[2]},
    });
    fs::create_dir_all(folder).unwrap();
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    fs::write(folder.join("tokenizer_config.json"), r#"{"do_lower_case": false}"#).unwrap();
    fs::write(folder.join("vocab.txt"), PIECES.map(|(piece, _)| piece).join("\n")).unwrap();
}

/// Changes a JSON file of the model `tiny`.
fn edit(folder: &TempDir, file: &str, change: impl FnOnce(&mut Value)) {
    let path = folder.path().join("models/tiny").join(file);
    let mut json = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    change(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

/// A table of these sentences, in a database whose folder of models is `models`, which holds `tiny`.
pub fn with_sentences(sentences: &[&str]) -> (TempDir, Client) {
    let folder = tempfile::tempdir().unwrap();
    write_model(&folder.path().join("models/tiny"), POSITIONS);
    let models = marginalia_models::library(Some(folder.path().join("models")));
    let database = Database::in_memory_with(Options { models, ..Options::default() });
    let mut client = Client::new(&database, Role::Owner);
    client.run("CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT)");
    for (number, sentence) in sentences.iter().enumerate() {
        client.run(&insert(number, sentence));
    }
    (folder, client)
}

fn insert(number: usize, sentence: &str) -> String {
    let row = |(at, word)| format!("({}, 0, {number}, '{word}')", 100 * number + at);
    format!("INSERT INTO token VALUES {}", sentence.split(' ').enumerate().map(row).collect::<Vec<_>>().join(", "))
}

fn create(name: &str) -> String {
    format!("CREATE MODEL ner ON token (label) USING named_entities WITH (pretrained = '{name}')")
}

const NAMES: &str =
    "SELECT first_tok, text, kind FROM spans('token', 'label') WHERE probability > 0.5 ORDER BY first_tok";

#[test]
fn a_word_takes_the_tag_of_its_first_piece_in_any_window() {
    // This tagger begins its names with I-. The second sentence has four times the pieces that it can read at once.
    let (_folder, mut client) = with_sentences(&["Ada Byron left  Oslos [SEP]", &["Byrons left Oslo"; 8].join(" ")]);
    client.run(&create("tiny"));
    let mut expected = vec!["0 | Ada Byron | PER".to_owned(), "4 | Oslos | LOC".to_owned()];
    expected.extend(
        (100..124).step_by(3).flat_map(|at| [format!("{at} | Byrons | PER"), format!("{} | Oslo | LOC", at + 2)]),
    );
    assert_eq!(client.rows(NAMES), expected);

    let script = client.row("SHOW CREATE MODEL ner");
    client.run(&format!("DROP MODEL ner; {script}"));
    assert_eq!(client.rows(NAMES), expected);
}

#[test]
fn scores_do_not_depend_on_the_other_sentences_of_a_batch() {
    let [alone, padded] = [&["Ada left"][..], &["Ada left", "Oslo left Oslo left Oslo left Ada"]].map(|sentences| {
        let (_folder, mut client) = with_sentences(sentences);
        scores(&mut client)
    });
    assert_eq!(alone.len(), 10);
    assert!(std::iter::zip(&alone, &padded).all(|(a, b)| (a - b).abs() < 1e-6), "{alone:?} and {padded:?}");
}

#[test]
fn only_new_and_changed_sentences_are_tagged() {
    let (_folder, mut client) = with_sentences(&["Ada left Oslo", "Byron left"]);
    let mut tagged = |sql: &str| tagged(&mut client, sql);
    assert_eq!(tagged(&create("tiny")), 5);
    assert_eq!(tagged(&insert(2, "left left left Ada")), 4);
    assert_eq!(tagged("UPDATE token SET string = 'Oslo' WHERE tok_id = 100"), 2);
    assert_eq!(tagged("UPDATE token SET label = 'O' WHERE tok_id = 0"), 0);
    assert_eq!(tagged("DELETE FROM token WHERE sent_id = 0"), 0);
    assert_eq!(tagged("ALTER TABLE token ADD COLUMN note TEXT"), 0);
    assert_eq!(client.rows(NAMES), ["100 | Oslo | LOC", "203 | Ada | PER"]);
}

#[test]
fn a_model_of_scores_follows_a_tagger() {
    let (_folder, mut client) = with_sentences(&["left"]);
    client.run(
        "CREATE MODEL tags ON token (label) USING tagger WITH (pretrained = 'tiny');
         CREATE MODEL calibrated ON token (label) USING scores WITH (source = 'tags')",
    );
    client.run(&insert(1, "left Oslo"));
    assert_eq!(client.rows(NAMES), ["101 | Oslo | LOC"]);
}

#[test]
fn a_cancel_while_tagging_leaves_nothing_behind() {
    let (_folder, mut client) = with_sentences(&[["Byrons left Oslo"; 33].join(" ").as_str(); 4]);
    let own: Arc<OnceLock<Control>> = Arc::default();
    let listener = own.clone();
    let control = own.get_or_init(|| {
        Control::new(move |event| {
            if matches!(event, Event::Progress(progress) if progress.task == "tagging") {
                listener.get().unwrap().cancel();
            }
        })
    });
    let error = client.session.execute_script(&create("tiny"), &[], control).err().unwrap();
    assert_eq!(error.code, Code::QUERY_CANCELED);
    assert_eq!(client.error("SELECT label FROM token").code, Code::UNDEFINED_COLUMN);
}

#[test]
fn tags_are_mapped_to_the_labels_of_the_column() {
    let (_folder, mut client) = with_sentences(&["Ada left Oslo"]);
    client.run("ALTER TABLE token ADD COLUMN label TEXT UNCERTAIN ('O', 'person', 'LOC')");
    assert!(client.error(&create("tiny")).message.contains("the tagger gives O, PER, LOC"));
    client.run("ALTER TABLE token DROP COLUMN label, ADD COLUMN label TEXT UNCERTAIN ('PER', 'O')");
    assert!(client.run(&create("tiny")).notices[0].contains("LOC count as O"));
    assert_eq!(client.rows(NAMES), ["0 | Ada | PER"]);
}

#[test]
fn the_last_names_of_a_long_sentence_are_found() {
    let (folder, mut client) = with_sentences(&[&["Ada left"; 273].join(" ")]);
    write_model(&folder.path().join("models/long"), 512);
    client.run(&create("long"));
    assert_eq!(client.rows(NAMES), (0..546).step_by(2).map(|at| format!("{at} | Ada | PER")).collect::<Vec<_>>());
}

#[test]
fn curly_quotes_and_dashes_are_punctuation() {
    let (_folder, mut client) = with_sentences(&["“ Ada left ” – Oslo"]);
    client.run(&create("tiny"));
    assert_eq!(client.rows(NAMES), ["1 | Ada | PER", "5 | Oslo | LOC"]);
}

#[test]
fn a_vocabulary_with_capitals_is_cased_unless_it_says_otherwise() {
    let (folder, mut client) = with_sentences(&["Ada left"]);
    fs::remove_file(folder.path().join("models/tiny/tokenizer_config.json")).unwrap();
    client.run(&create("tiny"));
    assert_eq!(client.rows(NAMES), ["0 | Ada | PER"]);
}

#[test]
fn an_underscore_may_set_off_a_tags_position() {
    let labels = |tags: [&str; 2], column: &str| {
        let (folder, mut client) = with_sentences(&["Ada left Oslo"]);
        edit(&folder, "config.json", |it| it["id2label"] = json!({"0": "O", "1": tags[0], "2": tags[1]}));
        client.run(&format!("{column}; {}", create("tiny")));
        client.rows("SELECT label FROM likeliest_world('token') ORDER BY tok_id")
    };
    assert_eq!(labels(["B_PER", "S_LOC"], ""), ["B-PER", "O", "B-LOC"]);
    assert_eq!(labels(["E_MAIL", "PHONE"], ""), ["B-E_MAIL", "O", "B-PHONE"]);
    let own = "ALTER TABLE token ADD COLUMN label TEXT UNCERTAIN ('O', 'B_PER', 'S_LOC')";
    assert_eq!(labels(["B_PER", "S_LOC"], own), ["B_PER", "O", "S_LOC"]);
}

/// Of the first sentence.
fn scores(client: &mut Client) -> Vec<f64> {
    client.run(&create("tiny"));
    let rows = client.rows("SELECT probability FROM ner_scores WHERE sent_id = 0 ORDER BY tok_id, value");
    rows.iter().map(|number| number.parse().unwrap()).collect()
}

/// RoBERTa is BERT under other names, with positions counted from 2, and another kind of vocabulary.
#[test]
fn roberta_and_xlm_r_in_shards_score_as_the_same_bert() {
    const SENTENCE: &str = "Ada Byron left Oslos";
    let (_folder, mut client) = with_sentences(&[SENTENCE]);
    let expected = scores(&mut client);
    for (architecture, space) in [("RobertaForTokenClassification", 'Ġ'), ("XLMRobertaForTokenClassification", '▁')]
    {
        let (folder, mut client) = with_sentences(&[SENTENCE]);
        let model = folder.path().join("models/tiny");
        edit(&folder, "config.json", |config| {
            (config["architectures"], config["pad_token_id"]) = (json!([architecture]), json!(1));
            config["max_position_embeddings"] = json!(POSITIONS + 2);
        });
        let mut weight_map = HashMap::new();
        for (name, mut tensor) in candle_core::safetensors::load(model.join("model.safetensors"), &Device::Cpu).unwrap()
        {
            if name.contains("position_embeddings") {
                tensor = tensor.pad_with_zeros(0, 2, 0).unwrap();
            }
            let (name, shard) = (name.replace("bert.", "roberta."), format!("model-{}.safetensors", weight_map.len()));
            tensor.save_safetensors(&name, model.join(&shard)).unwrap();
            weight_map.insert(name, shard);
        }
        fs::remove_file(model.join("model.safetensors")).unwrap();
        fs::write(model.join("model.safetensors.index.json"), json!({"weight_map": weight_map}).to_string()).unwrap();
        let words =
            PIECES[4..].iter().map(|(it, _)| it.strip_prefix("##").map_or(format!("{space}{it}"), String::from));
        let pieces = ["<pad>", "<unk>", "<s>", "</s>"].map(String::from).into_iter().chain(words);
        let pre_tokenizer = match space {
            'Ġ' => json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true}),
            _ => json!({"type": "Metaspace", "replacement": space, "prepend_scheme": "always"}),
        };
        let unigram = json!({"type": "Unigram", "unk_id": 1, "vocab": pieces.map(|it| (it, -1.0)).collect::<Vec<_>>()});
        let tokenizer = json!({"pre_tokenizer": pre_tokenizer, "model": unigram});
        fs::write(model.join("tokenizer.json"), tokenizer.to_string()).unwrap();
        assert_eq!(scores(&mut client), expected, "{architecture}");
    }
}

#[test]
fn gelu_may_be_approximate() {
    let [exact, approximate] = ["gelu", "gelu_new"].map(|activation| {
        let (folder, mut client) = with_sentences(&["Ada left Oslo"]);
        edit(&folder, "config.json", |config| config["hidden_act"] = json!(activation));
        scores(&mut client)
    });
    assert_eq!(exact.len(), 15);
    assert!(std::iter::zip(&exact, &approximate).all(|(a, b)| (a - b).abs() < 1e-3), "{exact:?} and {approximate:?}");
}

/// The words that a statement has the tagger read.
fn tagged(client: &mut Client, sql: &str) -> u64 {
    let (sender, events) = mpsc::channel();
    client.session.execute_script(sql, &[], &Control::new(move |event| drop(sender.send(event)))).unwrap();
    let totals = events.try_iter().filter_map(|event| match event {
        Event::Progress(progress) if progress.task == "tagging" && progress.done == 0 => Some(progress.total),
        _ => None,
    });
    totals.sum()
}

#[test]
fn a_sample_and_the_doubtful_sentences_teach_the_field() {
    // Random sentences are unlikely to hold the one place.
    let mut sentences: Vec<_> = (0..100).flat_map(|n| [format!("Ada left {n}"), format!("{n} left Ada")]).collect();
    sentences[77] = "left Oslo left".to_owned();
    let (_folder, mut client) = with_sentences(&sentences.iter().map(String::as_str).collect::<Vec<_>>());
    client.run("UPDATE token SET doc_id = sent_id / 20; ALTER TABLE token RENAME COLUMN string TO \"the word\"");
    let create = create("tiny").replace("')", "', sample = 60, string = 'the word')");
    let words = tagged(&mut client, &create);
    assert!((33..=60).contains(&words), "{words}");
    let kinds = "SELECT label, count(*) FROM likeliest_world('token') GROUP BY label ORDER BY label";
    assert_eq!(client.rows(kinds), ["B-LOC | 1", "B-PER | 199", "O | 400"]);

    // The tagger's labels are no truth, so every document can still be audited.
    assert_eq!(client.row("SELECT count(*) FROM audit('token', 10)"), "10");
    assert_eq!(client.error("SELECT * FROM ner_sample").code, Code::UNDEFINED_TABLE);
    assert_eq!(tagged(&mut client, &insert(200, "left Oslo left")), 0);
    let script = client.row("SHOW CREATE MODEL ner");
    client.run(&format!("DELETE FROM token WHERE sent_id = 200; DROP MODEL ner; {script}"));
    assert_eq!(client.rows(kinds), ["B-LOC | 1", "B-PER | 199", "O | 400"]);
}

#[test]
fn a_sample_needs_a_tagger_and_text() {
    let (_folder, mut client) = with_sentences(&[]);
    let alone = "CREATE MODEL ner ON token (label) USING named_entities WITH (sample = 9)";
    assert!(client.error(alone).message.contains("needs a tagger"));
    assert!(client.error(&create("tiny").replace("')", "', sample = 9)")).message.contains("no tokens"));
}

#[test]
fn only_sound_models_inside_the_folder_are_read() {
    let (folder, mut client) = with_sentences(&["Ada"]);
    let (outside, inside) = (folder.path().join("outside"), folder.path().join("models"));
    write_model(&outside, POSITIONS);
    std::os::unix::fs::symlink(&outside, inside.join("link")).unwrap();
    let mut refusal = |name: &str| client.error(&create(name)).message;
    for name in ["../outside", "tiny/../../outside", outside.to_str().unwrap(), "", "missing"] {
        assert!(refusal(name).contains("neither a folder inside"), "{name}");
    }
    assert!(refusal("link").contains("leads outside"));

    fs::remove_file(inside.join("tiny/vocab.txt")).unwrap();
    assert!(refusal("tiny").contains("found no tokenizer.json or vocab.txt"));
    fs::write(inside.join("tiny/model.safetensors"), "cut short").unwrap();
    assert!(refusal("tiny").starts_with("cannot use the pretrained model \"tiny\""));
    fs::write(inside.join("tiny/config.json"), r#"{"architectures": ["GPT2Model"]}"#).unwrap();
    assert!(refusal("tiny").contains("it is GPT2Model, not a BERT"));
}

#[test]
fn workers_tag_as_the_server_does_unless_their_model_differs() {
    let folder = tempfile::tempdir().unwrap();
    write_model(&folder.path().join("same/tiny"), POSITIONS);
    write_model(&folder.path().join("other/tiny"), POSITIONS + 1);
    let library = |name: &str| marginalia_models::library(Some(folder.path().join(name)));
    let scores = |workers: Arc<Workers>| {
        let database = Database::in_memory_with(Options { models: library("same"), workers, ..Options::default() });
        let rows = Client::new(&database, Role::Owner).rows(
            "CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT);
             INSERT INTO token SELECT n, n / 100, n / 7, (ARRAY['Ada', 'left', 'Oslo', 'Byron', '-'])[1 + n * n * n % 10007 % 5]
                 FROM generate_series(0::bigint, 5999) s (n);
             CREATE MODEL scores ON token (label) USING tagger WITH (pretrained = 'tiny');
             SELECT tok_id, value, probability FROM scores ORDER BY 1, 2",
        );
        (rows, database.engine().workers().traffic.received.load(Ordering::Relaxed))
    };
    let (alone, _) = scores(Arc::default());
    for (models, have_tagged) in [("same", true), ("other", false)] {
        let workers = [worker(&library(models)), worker(&library(models))];
        let (rows, received_bytes) = scores(team(&workers, None));
        assert!(rows == alone);
        assert_eq!(received_bytes > 3000 * size_of::<[f32; TAGS.len()]>() as u64, have_tagged);
    }
}
