//! `marginalia load`: sends files and folders as one multipart upload, so that they load together or not at all.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use marginalia_base::Format;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use walkdir::{DirEntry, WalkDir};

use super::client::{Client, ClientOptions, UPLOADING};
use super::{Failure, Status, about, counted, cut_short, printable};
use crate::http::LoadedBody;

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub struct LoadOptions {
    /// The table, which is created if it is missing
    table: String,
    /// Files, which may be gzipped; folders; or - for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// csv, tsv, jsonl, json, xlsx, parquet, arrow, conll or text [default: by each file's extension]
    #[arg(long)]
    format: Option<Format>,
    /// A WHATWG label, such as windows-1252 [default: UTF-8]
    #[arg(long)]
    encoding: Option<String>,
    /// A field of CSV or TSV that is NULL in every column
    #[arg(long, value_name = "MARKER", allow_hyphen_values = true)]
    null: Option<String>,
    /// false, true, or the header's line [default: found from the file]
    #[arg(long)]
    header: Option<String>,
    /// The sheet of a workbook [default: the only one with cells]
    #[arg(long)]
    sheet: Option<String>,
    /// comma or point [default: found from each column]
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// The columns of a new table that stay text
    #[arg(long, value_name = "COLUMN,...")]
    text: Option<String>,
    /// The tags that the numbers from 0 stand for
    #[arg(long, value_name = "TAG,...")]
    labels: Option<String>,
    /// The primary key of a new table
    #[arg(long, value_name = "COLUMN,...")]
    key: Option<String>,
    /// Delete the table's rows first
    #[arg(long)]
    replace: bool,
    /// Say what would be loaded, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientOptions,
}

pub fn run(options: LoadOptions) -> Result<(), Failure> {
    let started = Instant::now();
    let files = files(&options)?;
    let client = Client::new(&options.client)?;
    client.show(UPLOADING, files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum());

    let boundary = format!("{:032x}", rand::random::<u128>());
    let path = format!("/tables/{}/rows", utf8_percent_encode(&options.table, NON_ALPHANUMERIC));
    let choices = [
        ("encoding", options.encoding.as_deref()),
        ("null", options.null.as_deref()),
        ("header", options.header.as_deref()),
        ("sheet", options.sheet.as_deref()),
        ("decimal", options.decimal.as_deref()),
        ("text", options.text.as_deref()),
        ("labels", options.labels.as_deref()),
        ("key", options.key.as_deref()),
        ("replace", options.replace.then_some("true")),
        ("dry_run", options.dry_run.then_some("true")),
    ];
    let request = client
        .request("POST", &path)
        .query("create", "true")
        .query_pairs(options.format.iter().map(|format| ("format", format.name())))
        .query_pairs(choices.into_iter().filter_map(|(name, value)| Some((name, value?))))
        .set("Content-Type", &format!("multipart/form-data; boundary={boundary}"));
    let (body, pipe) = io::pipe().map_err(|error| Status::Failed.because(error))?;
    let response = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_parts(&files, &boundary, &client, pipe));
        let response = client.send(request, body, "");
        // A file that could not be read is the cause of the server's refusal, so it comes first.
        writer.join().expect("the writer does not panic").and(response)
    })?;

    let loaded: LoadedBody = response.into_json().map_err(cut_short)?;
    loaded.notices.iter().for_each(|notice| eprintln!("{}", printable(notice)));
    let evidence = match loaded.evidence {
        0 => String::new(),
        cells => format!("; {} became evidence", counted(cells, "cell")),
    };
    println!(
        "{} {} from {} into {} in {:.1} s{evidence}",
        if options.dry_run { "Would load" } else { "Loaded" },
        counted(loaded.rows, "row"),
        counted(files.len() as u64, "file"),
        printable(&options.table),
        started.elapsed().as_secs_f64()
    );
    Ok(())
}

/// The named files, and each folder's files of a known format in order of name, but for hidden ones.
fn files(options: &LoadOptions) -> Result<Vec<PathBuf>, Failure> {
    let is_known = |path: &Path| options.format.is_some() || Format::of_file(&path.to_string_lossy()).is_some();
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let mut files = Vec::new();
    for path in &options.paths {
        if path == STANDARD_INPUT || !path.metadata().map_err(about(path))?.is_dir() {
            if !is_known(path) {
                let message = format!("the name {} does not tell its format; give --format", path.display());
                return Err(Status::Usage.because(message));
            }
            files.push(path.clone());
            continue;
        }
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown) {
            match entry.map_err(|error| Status::Failed.because(error))? {
                other if !other.file_type().is_file() => {}
                file if is_known(file.path()) => files.push(file.into_path()),
                file => eprintln!("skipping {}: not a known format", printable(&file.path().to_string_lossy())),
            }
        }
    }
    if files.is_empty() { Err(Status::Failed.because("found no file to load")) } else { Ok(files) }
}

/// On an error the closing boundary is never written, so the server loads nothing.
fn write_parts(files: &[PathBuf], boundary: &str, client: &Client, mut out: impl Write) -> Result<(), Failure> {
    let mut write_part = |path: &Path| {
        let source: Box<dyn Read> =
            if path == STANDARD_INPUT { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        // As browsers escape a file's name.
        let name = path.to_string_lossy().replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
        write!(out, "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n")?;
        io::copy(&mut io::BufReader::with_capacity(1 << 16, client.bar.wrap_read(source)), &mut out)?;
        write!(out, "\r\n")
    };
    for path in files {
        match write_part(path) {
            // The request has ended, and says why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.map_err(about(path))?,
        }
    }
    write!(out, "--{boundary}--\r\n").ok();
    Ok(())
}
