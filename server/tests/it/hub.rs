//! Downloads of pretrained models, from a mock hub on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Server, json, marginalia};

const FIRST: &str = "1111111111111111111111111111111111111111";
const SECOND: &str = "2222222222222222222222222222222222222222";
const TABLES: &str = "
    CREATE TABLE token (tok_id INT PRIMARY KEY, doc_id INT, sent_id INT, string TEXT);
    INSERT INTO token VALUES (1, 1, 1, 'Ada');
    CREATE TABLE pair (id INT PRIMARY KEY, head TEXT, tail TEXT, prefix TEXT, infix TEXT, suffix TEXT);
    INSERT INTO pair (id, infix) VALUES (1, 'met')";
const BEST: &str = "SELECT value FROM m WHERE probability > 0.5 ORDER BY tok_id";

/// The files of a tagger with two dimensions and no layers. At the first commit it finds only people, and then only places.
fn file(name: &str, commit: &str) -> Option<Vec<u8>> {
    Some(match name {
        "config.json" => json!({
            "architectures": ["BertForTokenClassification"], "id2label": {"0": "B-PER", "1": "B-LOC"},
            "vocab_size": 4, "hidden_size": 2, "num_hidden_layers": 0,
            "num_attention_heads": 1, "intermediate_size": 2, "hidden_act": "gelu", "max_position_embeddings": 8,
        })
        .to_string()
        .into(),
        "vocab.txt" => "[UNK]\n[CLS]\n[SEP]\n[MASK]".into(),
        "model.safetensors" => {
            let (mut header, mut bytes) = (json!({}), 0);
            let shapes: [(&str, &[usize]); 7] = [
                ("embeddings.word_embeddings.weight", &[4, 2]),
                ("embeddings.position_embeddings.weight", &[8, 2]),
                ("embeddings.token_type_embeddings.weight", &[2, 2]),
                ("embeddings.LayerNorm.weight", &[2]),
                ("embeddings.LayerNorm.bias", &[2]),
                ("classifier.weight", &[2, 2]),
                ("classifier.bias", &[2]),
            ];
            for (name, shape) in shapes {
                let offsets = [bytes, bytes + 4 * shape.iter().product::<usize>()];
                header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": offsets});
                bytes = offsets[1];
            }
            let header = header.to_string().into_bytes();
            let lean = if commit == FIRST { -1f32 } else { 1.0 };
            [&(header.len() as u64).to_le_bytes()[..], &header, &vec![0; bytes - 4], &lean.to_le_bytes()].concat()
        }
        _ => return None,
    })
}

#[derive(Clone, Debug, PartialEq)]
struct Request {
    method: String,
    path: String,
    /// In lower case.
    headers: Vec<String>,
}

impl Request {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

fn reply(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

/// As the real hub does, it redirects to a store that names no commit.
fn faithful(request: &Request, main: &str) -> Vec<u8> {
    let [name, revision, place, ..] = request.path.rsplit('/').collect::<Vec<_>>()[..] else { panic!("{request:?}") };
    let commit = if revision == "main" { main } else { revision };
    let offset = request.header("range").map(|range| range["bytes=".len()..].trim_end_matches('-').parse().unwrap());
    match (file(name, commit), place, offset) {
        (None, ..) => reply("404 Not Found\r\nX-Error-Code: EntryNotFound", b""),
        (Some(body), "store", None) => reply("200 OK", &body),
        (Some(body), "store", Some(offset)) => reply("206 Partial Content", &body[offset..]),
        _ => reply(&format!("302 Found\r\nX-Repo-Commit: {commit}\r\nLocation: /store/{commit}/{name}"), b""),
    }
}

struct Mock {
    url: String,
    requests: Receiver<Request>,
    home: TempDir,
}

impl Mock {
    /// `answer` gives the bytes of each reply, or `None` for those of a faithful hub at the first commit.
    fn new(answer: impl Fn(&Request) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
                let first = lines.next().unwrap();
                let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else { panic!("{first}") };
                let headers = lines.map(|line| line.to_lowercase()).collect();
                let request = Request { method: method.to_owned(), path: path.to_owned(), headers };
                let bytes = answer(&request).unwrap_or_else(|| faithful(&request, FIRST));
                if sender.send(request).is_err() {
                    return;
                }
                let _ = stream.write_all(&bytes);
            }
        });
        Mock { url, requests, home: tempfile::tempdir().unwrap() }
    }

    /// A server that knows no other hub, and has these variables. `~` in them is its home.
    fn serve(&self, variables: &[(&str, &str)]) -> Server {
        let mut command = marginalia();
        command.env_clear().env("HF_ENDPOINT", &self.url).env("HOME", self.home.path()).envs(variables.iter().copied());
        let server = Server::through(command);
        server.sql(TABLES);
        server
    }

    /// Those since the last call.
    fn requests(&self) -> Vec<Request> {
        self.requests.try_iter().collect()
    }

    fn cached(&self, model: &str) -> Vec<String> {
        files(&self.home.path().join(format!(".cache/huggingface/hub/models--acme--{model}/snapshots")))
    }
}

fn files(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|it| it.file_type().is_file()).map(|it| it.file_name().to_string_lossy().into_owned()).collect()
}

fn create(model: &str) -> String {
    format!("CREATE MODEL m ON token (label) USING tagger WITH (pretrained = 'acme/{model}')")
}

fn refusal(server: &Server, sql: &str) -> String {
    let (status, body) = json(server.post("/sql").send_string(sql));
    assert!(status >= 400, "{body}");
    body["error"]["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_model_is_downloaded_once() {
    let hub = Mock::new(|_| None);
    hub.serve(&[]).sql(&create("tiny"));
    assert_eq!(hub.cached("tiny"), ["config.json", "model.safetensors", "vocab.txt"]);
    assert_eq!(hub.requests().iter().filter(|request| request.path.starts_with("/store/")).count(), 3);

    let again = hub.serve(&[]);
    again.sql(&create("tiny"));
    assert_eq!(again.rows(BEST), json!([["B-PER"]]));
    assert_eq!(hub.requests(), []);
}

#[test]
fn a_refusal_names_its_cause_and_leaves_no_file() {
    let hub = Mock::new(|request| {
        Some(match request.path.split('/').nth(2).unwrap() {
            "gated" => reply("403 Forbidden", b""),
            "absent" => reply("404 Not Found", b""),
            "astray" => reply("200 OK\r\nX-Repo-Commit: ../..", b""),
            "circular" => reply(&format!("307 Temporary Redirect\r\nLocation: {}", request.path), b""),
            "busy" => reply("429 Too Many Requests\r\nRetry-After: 0", b""),
            "cut" if request.method == "GET" => reply("200 OK", b"{}").split_last().unwrap().1.to_vec(),
            _ => return None,
        })
    });
    let server = hub.serve(&[]);
    for (model, cause) in [
        ("gated", "status code 403"),
        ("absent", "no such model"),
        ("astray", "named no commit"),
        ("circular", "too many redirects"),
        ("busy", "status code 429"),
        ("cut", "body closed"),
        ("tiny@../../x", "neither a folder"),
    ] {
        assert!(refusal(&server, &create(model)).contains(cause), "{model}");
        assert_eq!(hub.cached(model), [""; 0]);
    }
}

#[test]
fn a_model_keeps_its_revision_when_the_hub_moves_on_and_the_cache_is_lost() {
    let (has_moved, is_down) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let state = (has_moved.clone(), is_down.clone());
    let hub = Mock::new(move |request| match (state.0.load(Ordering::SeqCst), state.1.load(Ordering::SeqCst)) {
        (_, true) => Some(reply("503 Service Unavailable\r\nRetry-After: 0", b"")),
        (has_moved, _) => has_moved.then(|| faithful(request, SECOND)),
    });
    let server = hub.serve(&[]);
    server.sql(&create("tiny"));
    server.sql(
        "CREATE MODEL ner ON token (kind) USING named_entities WITH (pretrained = 'acme/tiny');
         CREATE MODEL links ON pair (relation) USING relations WITH (encoder = 'acme/tiny')",
    );
    for model in ["m", "ner", "links"] {
        let shown = server.rows(&format!("SHOW CREATE MODEL {model}")).to_string();
        assert!(shown.contains(&format!("'acme/tiny@{FIRST}'")) && !shown.contains("tiny'"), "{shown}");
    }

    // A new model takes the new commit, and the old one's place in memory.
    has_moved.store(true, Ordering::SeqCst);
    fs::remove_dir_all(hub.home.path().join(".cache")).unwrap();
    server.sql("CREATE TABLE other AS SELECT tok_id, doc_id, sent_id, string FROM token; ALTER TABLE other ADD PRIMARY KEY (tok_id)");
    server.sql("CREATE MODEL later ON other (label) USING tagger WITH (pretrained = 'acme/tiny')");
    assert_eq!(server.rows("SELECT value FROM later WHERE probability > 0.5"), json!([["B-LOC"]]));

    let insert = "INSERT INTO token (tok_id, doc_id, sent_id, string) VALUES (2, 1, 2, 'Byron')";
    is_down.store(true, Ordering::SeqCst);
    assert!(refusal(&server, insert).contains("could not download \"acme/tiny\": status code 503"));
    is_down.store(false, Ordering::SeqCst);
    server.sql(insert);
    assert_eq!(server.rows(BEST), json!([["B-PER"], ["B-PER"]]));
    assert_eq!(server.rows(&BEST.replace("FROM m", "FROM ner_scores")), json!([["B-PER"], ["B-PER"]]));
}

#[test]
fn a_name_may_choose_a_branch() {
    let hub = Mock::new(|request| {
        let is_branch = request.path.contains("/resolve/refs%2Fpr%2F1/");
        is_branch.then(|| reply(&format!("200 OK\r\nX-Repo-Commit: {SECOND}"), b""))
    });
    let server = hub.serve(&[]);
    server.sql(&create("tiny@refs/pr/1"));
    assert_eq!(server.rows(BEST), json!([["B-LOC"]]));
}

#[test]
fn the_cache_is_where_the_python_client_has_it() {
    let variables = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c")];
    for (first, folder) in ["a", "b/hub", "c/huggingface/hub"].into_iter().enumerate() {
        let hub = Mock::new(|_| None);
        hub.serve(&variables[first..]).sql(&create("tiny"));
        let reference = hub.home.path().join(folder).join("models--acme--tiny/refs/main");
        assert_eq!(fs::read_to_string(reference).unwrap(), FIRST);
    }
}

#[test]
fn the_images_cache_is_in_its_volume() {
    let line = |start: &str| include_str!("../../../Dockerfile").lines().find_map(|it| it.strip_prefix(start)).unwrap();
    let within = Path::new(line("ENV HF_HOME=")).strip_prefix(line("VOLUME ")).unwrap();
    let hub = Mock::new(|_| None);
    let mut server = hub.serve(&[("HF_HOME", Path::new("marginalia-data").join(within).to_str().unwrap())]);
    server.sql(&create("tiny"));
    assert!(files(&server.path("marginalia-data")).contains(&"model.safetensors".to_owned()));
    server.restart();
    assert_eq!(server.rows(BEST), json!([["B-PER"]]));
}

#[test]
fn offline_the_cache_is_all_there_is() {
    let hub = Mock::new(|_| None);
    let offline = hub.serve(&[("HF_HUB_OFFLINE", "1")]);
    assert!(refusal(&offline, &create("tiny")).contains("HF_HUB_OFFLINE is set"));
    assert_eq!(hub.requests(), []);
    hub.serve(&[]).sql(&create("tiny"));
    fs::remove_dir_all(hub.home.path().join(".cache/huggingface/hub/models--acme--tiny/.no_exist")).unwrap();
    hub.requests();
    offline.sql(&create("tiny"));
    assert_eq!(hub.requests(), []);
}

#[test]
fn a_token_goes_to_the_hub_and_never_to_its_store() {
    let store = Mock::new(|_| None);
    let store_url = store.url.clone();
    let hub = Mock::new(move |request| match request.header("authorization") {
        Some("bearer hf_right") if request.method == "HEAD" => None,
        Some("bearer hf_right") => {
            let name = request.path.rsplit('/').next().unwrap();
            Some(reply(&format!("302 Found\r\nLocation: {store_url}/store/{FIRST}/{name}"), b""))
        }
        _ => Some(reply("401 Unauthorized", b"")),
    });
    assert!(refusal(&hub.serve(&[]), &create("a")).contains("needs an HF_TOKEN"));
    fs::write(hub.home.path().join("token"), "hf_right\n").unwrap();
    hub.serve(&[("HF_HOME", "~")]).sql(&create("b"));
    hub.serve(&[("HF_TOKEN", "hf_right")]).sql(&create("c"));
    for token in ["hf_wrong", "hf_wröng"] {
        let server = hub.serve(&[("HF_HOME", "~"), ("HF_TOKEN", token)]);
        assert!(!(refusal(&server, &create("d")) + &server.log()).contains("hf_wr"));
    }
    let requests = store.requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn a_proxy_is_used_unless_no_proxy_lists_the_hub() {
    for (exempt, is_proxied) in [("localhost", true), ("7.0.0.1", true), ("localhost, 127.0.0.1", false), ("*", false)]
    {
        let (hub, proxy) = (Mock::new(|_| None), Mock::new(|_| None));
        hub.serve(&[("HTTP_PROXY", &proxy.url), ("NO_PROXY", exempt)]).sql(&create("tiny"));
        assert_eq!((hub.requests().is_empty(), proxy.requests().is_empty()), (is_proxied, !is_proxied), "{exempt}");
    }
}

#[test]
fn a_renamed_repository_is_followed() {
    let hub = Mock::new(|request| {
        let rest = request.path.strip_prefix("/acme/former/")?;
        Some(reply(&format!("307 Temporary Redirect\r\nLocation: /acme/tiny/{rest}"), b""))
    });
    let server = hub.serve(&[]);
    server.sql(&create("former"));
    assert_eq!(server.rows(BEST), json!([["B-PER"]]));
}

#[test]
fn a_passing_404_is_not_remembered() {
    for (name, code) in [("config.json", ""), ("vocab.txt", ""), ("vocab.txt", "\r\nX-Error-Code: EntryNotFound")] {
        let has_failed = AtomicBool::new(false);
        let hub = Mock::new(move |request| {
            let fails = request.path.ends_with(name) && !has_failed.swap(true, Ordering::SeqCst);
            fails.then(|| reply(&format!("404 Not Found{code}"), b""))
        });
        let server = hub.serve(&[]);
        refusal(&server, &create("tiny"));
        server.sql(&create("tiny"));
    }
}

#[test]
fn a_busy_hub_is_asked_again_when_it_says_and_a_broken_download_goes_on() {
    let count = AtomicUsize::new(0);
    let hub = Mock::new(move |request| match count.fetch_add(1, Ordering::SeqCst) {
        0 => Some(reply("429 Too Many Requests\r\nRetry-After: 1", b"")),
        1 => Some(reply("502 Bad Gateway", b"")),
        2 => Some(Vec::new()),
        _ if request.path.starts_with("/store/") && request.header("range").is_none() => {
            let whole = faithful(request, FIRST);
            Some(whole[..whole.len() - 3].to_vec())
        }
        _ => None,
    });
    let (server, started) = (hub.serve(&[]), Instant::now());
    server.sql(&create("tiny"));
    assert!(started.elapsed() > Duration::from_secs(1));
    assert_eq!(server.rows(BEST), json!([["B-PER"]]));
    assert!(hub.requests().iter().any(|request| request.header("range").is_some()));
}

#[test]
fn a_wait_for_the_hub_can_be_cancelled() {
    let hub = Mock::new(|request| request.path.contains("busy").then(|| reply("429 Busy\r\nRetry-After: 60", b"")));
    let (server, started) = (hub.serve(&[]), Instant::now());
    assert!(refusal(&server, &format!("SET statement_timeout = 500; {}", create("busy"))).contains("timeout"));
    server.sql(&create("tiny"));
    assert!(started.elapsed() < Duration::from_secs(30));
}
