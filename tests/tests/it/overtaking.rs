//! Writes that commit while another statement tags or trains.

use std::sync::{Arc, Mutex};

use marginalia_base::{Code, Control, Event};
use marginalia_tests::Client;

use crate::pretrained::with_sentences;

const MODEL: &str = "CREATE MODEL ner ON token (label) USING named_entities WITH (pretrained = 'tiny')";
const NAMES: &str = "SELECT text FROM (SELECT first_tok, text FROM spans('token', 'label') WHERE probability > 0.5) likely ORDER BY first_tok";

/// Runs `slow`, which is held at its first report of a task until another session has tried `quick`. Gives the result of
/// that, and the size of each run of the task.
fn overtake(client: &mut Client, slow: &str, task: &'static str, quick: &str) -> (Result<(), Code>, Vec<u64>) {
    let quick = format!("SET lock_timeout = 2000; {quick}");
    let state = Arc::new(Mutex::new((client.another(), None, Vec::new())));
    let shared = state.clone();
    let control = Control::new(move |event| {
        let Event::Progress(progress) = event else { return };
        let (other, result, totals) = &mut *shared.lock().unwrap();
        if progress.task == task {
            totals.extend((totals.last() != Some(&progress.total)).then_some(progress.total));
            // The listener may be on a thread of a pool that the other statement needs.
            let run = || other.try_run(&quick).map(drop).map_err(|error| error.code);
            if result.is_none() {
                *result = Some(std::thread::scope(|scope| scope.spawn(run).join().unwrap()));
            }
        }
    });
    client.session.execute_script(slow, &[], &control).unwrap();
    let (_, result, totals) = &*state.lock().unwrap();
    (result.unwrap(), totals.clone())
}

#[test]
fn rows_that_come_while_a_model_is_made_are_tagged_too_and_none_twice() {
    let (_folder, mut client) = with_sentences(&["Ada left Oslo"]);
    let outcome = overtake(&mut client, MODEL, "tagging", "INSERT INTO token VALUES (500, 1, 0, 'Byron')");
    assert_eq!(outcome, (Ok(()), vec![3, 1]));
    assert_eq!(client.rows(NAMES), ["Ada", "Oslo", "Byron"]);
}

#[test]
fn a_correction_commits_while_new_rows_are_tagged() {
    let (_folder, mut client) = with_sentences(&["Ada left Oslo"]);
    client.run(MODEL);
    let insert = "INSERT INTO token VALUES (500, 1, 0, 'Byron'), (501, 1, 0, 'left')";
    let outcome = overtake(&mut client, insert, "tagging", "UPDATE token SET label = 'O' WHERE tok_id = 0");
    assert_eq!(outcome, (Ok(()), vec![2]));
    assert_eq!(client.rows(NAMES), ["Oslo", "Byron"]);
}

#[test]
fn a_transaction_that_cannot_start_again_keeps_its_turn() {
    let (_folder, mut client) = with_sentences(&["Ada left Oslo"]);
    let slow = format!("DELETE FROM token WHERE tok_id = 2; {MODEL}");
    assert_eq!(overtake(&mut client, &slow, "tagging", "DELETE FROM token").0, Err(Code::LOCK_NOT_AVAILABLE));
    assert_eq!(client.rows(NAMES), ["Ada"]);
}

#[test]
fn training_keeps_both_its_weights_and_the_writes_that_came_meanwhile() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE coin (id BIGINT PRIMARY KEY, truth TEXT, side TEXT UNCERTAIN ('heads', 'tails'));
         INSERT INTO coin SELECT n, CASE WHEN n % 10 = 0 THEN 'tails' ELSE 'heads' END FROM generate_series(1, 200) s (n);
         CREATE LEARNED FACTOR bias AS SELECT side FROM coin",
    );
    let train = "TRAIN coin SET side = truth WHERE truth IS NOT NULL";
    assert_eq!(overtake(&mut client, train, "training", "INSERT INTO coin (id) VALUES (0)").0, Ok(()));
    assert!((client.probabilities("SELECT side FROM coin WHERE id = 0")["heads"].0 - 0.9).abs() < 0.06);

    // Weights of another factor would not fit, so this one is trained again.
    let redefine = "DROP FACTOR bias; CREATE LEARNED FACTOR other AS SELECT side, id % 2 AS parity FROM coin";
    assert_eq!(overtake(&mut client, train, "training", redefine).0, Ok(()));
    assert_eq!(client.row("SELECT count(*) FROM weights.other"), "4");
}

#[test]
fn a_model_of_texts_is_made_once_and_then_follows_those_that_came_meanwhile() {
    let (_folder, mut client) = with_sentences(&["left"]);
    client.run(
        "CREATE TABLE article (id BIGINT PRIMARY KEY, body TEXT); INSERT INTO article VALUES (1, 'Ada left Oslo')",
    );
    let model = "CREATE MODEL ner ON article (body) USING named_entities WITH (pretrained = 'tiny')";
    let outcome = overtake(&mut client, model, "tagging", "INSERT INTO article VALUES (2, 'Byron')");
    assert_eq!(outcome, (Ok(()), vec![3, 1]));
    assert_eq!(client.rows(&NAMES.replace("'token'", "'ner_tokens'")), ["Ada", "Oslo", "Byron"]);
}
