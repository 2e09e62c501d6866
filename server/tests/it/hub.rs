//! Downloads of pretrained models, from a mock hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::json;

use crate::harness::{Server, json, marginalia};

/// The files of an encoder with two dimensions and no layers.
fn file(name: &str) -> Option<Vec<u8>> {
    Some(match name {
        "config.json" => json!({
            "architectures": ["BertModel"], "vocab_size": 4, "hidden_size": 2, "num_hidden_layers": 0,
            "num_attention_heads": 1, "intermediate_size": 2, "hidden_act": "gelu", "max_position_embeddings": 8,
        })
        .to_string()
        .into(),
        "vocab.txt" => "[UNK]\n[CLS]\n[SEP]\n[MASK]".into(),
        "model.safetensors" => {
            let (mut header, mut bytes) = (json!({}), 0);
            let shapes: [(&str, &[usize]); 5] = [
                ("word_embeddings.weight", &[4, 2]),
                ("position_embeddings.weight", &[8, 2]),
                ("token_type_embeddings.weight", &[2, 2]),
                ("LayerNorm.weight", &[2]),
                ("LayerNorm.bias", &[2]),
            ];
            for (name, shape) in shapes {
                let offsets = [bytes, bytes + 4 * shape.iter().product::<usize>()];
                header[format!("embeddings.{name}")] = json!({"dtype": "F32", "shape": shape, "data_offsets": offsets});
                bytes = offsets[1];
            }
            let header = header.to_string().into_bytes();
            [(header.len() as u64).to_le_bytes().to_vec(), header, vec![0; bytes]].concat()
        }
        _ => return None,
    })
}

/// Its address, and the requests that it gets. Like the real one, it redirects to a store that names no commit.
fn mock_hub() -> (String, Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().swap_remove(0);
            let path = request.split(' ').nth(1).unwrap();
            let (model, name) = (path.split('/').nth(2).unwrap(), path.rsplit('/').next().unwrap());
            let (head, body) = match file(name) {
                _ if model == "gated" => ("403 Forbidden".to_owned(), Vec::new()),
                None => ("404 Not Found".to_owned(), Vec::new()),
                Some(body) if path.starts_with("/store/") => {
                    let promised = body.len() + usize::from(model == "cut");
                    (format!("200 OK\r\nContent-Length: {promised}"), body)
                }
                Some(_) => {
                    let commit = if model == "astray" { "../.." } else { "abc123" };
                    (format!("302 Found\r\nX-Repo-Commit: {commit}\r\nLocation: /store/{model}/{name}"), Vec::new())
                }
            };
            if sender.send(request).is_err() {
                return;
            }
            let _ = stream.write_all(&[format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").into(), body].concat());
        }
    });
    (url, requests)
}

#[test]
fn a_model_is_downloaded_once_and_only_whole() {
    let ((url, requests), home) = (mock_hub(), tempfile::tempdir().unwrap());
    let start = || {
        let mut command = marginalia();
        command.env_clear().env("HF_ENDPOINT", &url).env("HF_HOME", home.path());
        let server = Server::through(command);
        server.sql(
            "CREATE TABLE pair (id INT PRIMARY KEY, head TEXT, tail TEXT, prefix TEXT, infix TEXT, suffix TEXT);
             INSERT INTO pair (id, infix) VALUES (1, 'met')",
        );
        server
    };
    let create =
        |model: &str| format!("CREATE MODEL m ON pair (relation) USING relations WITH (encoder = 'acme/{model}')");
    let cached = |model: &str| {
        let files = walkdir::WalkDir::new(home.path().join(format!("hub/models--acme--{model}"))).sort_by_file_name();
        let files =
            files.into_iter().flatten().filter(|it| it.file_type().is_file() && it.metadata().unwrap().len() > 0);
        files.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect::<Vec<_>>()
    };

    let server = start();
    for (model, refusal) in [("gated", "status code 403"), ("astray", "named no commit"), ("cut", "body closed")] {
        let (status, body) = json(server.post("/sql").send_string(&create(model)));
        assert!(status >= 400 && body["error"]["message"].as_str().unwrap().contains(refusal), "{body}");
        assert_eq!(cached(model), [""; 0]);
    }
    server.sql(&create("tiny"));
    assert_eq!(server.rows("SELECT id FROM m_vectors"), json!([[1]]));
    assert_eq!(cached("tiny"), ["main", "config.json", "model.safetensors", "vocab.txt"]);
    assert_eq!(requests.try_iter().filter(|request| request.starts_with("GET /store/tiny/")).count(), 3);

    start().sql(&create("tiny"));
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), [""; 0]);
}
