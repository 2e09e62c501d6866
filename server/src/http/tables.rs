//! `POST /tables/{name}/rows`: one file as the body, or several as a multipart form. The body is never held whole.

use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::{Extension, Json};
use futures::{Stream, StreamExt, TryStreamExt};
use marginalia_base::{Code, Control, Error, Format, Result};
use marginalia_database::{Load, Loaded, Role, Session};
use marginalia_formats::Options;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};

use super::catalog_name;
use super::error::{ErrorBody, Refusal};
use super::once::Once;
use super::progress::Watched;
use crate::app::{App, blocking};
use crate::{metrics, upload};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Choices {
    /// `csv`, `tsv`, `jsonl`, `json`, `xlsx`, `parquet`, `arrow`, `conll` or `text`. Without it, a file's name tells.
    format: Option<String>,
    /// The file's name, for messages and for a token table's `file` column.
    file: Option<String>,
    /// Creates the table if it is missing.
    create: Option<bool>,
    /// A WHATWG label, such as `windows-1252`. UTF-8 by default.
    encoding: Option<String>,
    /// A field of CSV or TSV that is NULL in every column.
    null: Option<String>,
    /// `false`, `true`, or the header's line.
    header: Option<String>,
    /// The sheet of a workbook.
    sheet: Option<String>,
    /// `comma` or `point`.
    decimal: Option<String>,
    /// The columns of a new table that stay text, with commas between them.
    text: Option<String>,
    /// The tags that the numbers from 0 stand for, with commas between them.
    labels: Option<String>,
    /// The primary key of a new table, with commas between its columns.
    key: Option<String>,
    /// Deletes the table's rows first.
    replace: Option<bool>,
    /// Says what would be loaded, and stores nothing.
    dry_run: Option<bool>,
}

impl Choices {
    fn load(&self, table: &str, format: Format, file: Option<String>) -> Result<Load> {
        let names =
            |list: &Option<String>| list.iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect();
        let options = Options {
            encoding: self.encoding.clone(),
            null: self.null.clone(),
            header: self.header.as_deref().map(str::parse).transpose()?,
            decimal: self.decimal.as_deref().map(str::parse).transpose()?,
            sheet: self.sheet.clone(),
            text: names(&self.text),
            labels: names(&self.labels),
        };
        let (create, replace) = (self.create == Some(true), self.replace == Some(true));
        Ok(Load { file, create, replace, key: names(&self.key), options, ..Load::new(table, format) })
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct LoadedBody {
    pub rows: u64,
    /// How many cells of uncertain columns were given a value.
    pub evidence: u64,
    /// Whether the table was created.
    pub created: bool,
    /// What the load decided, file by file.
    pub notices: Vec<String>,
    pub elapsed_ms: f64,
}

type File = (Load, upload::Reader);

/// Appends rows to a table, all or nothing
#[utoipa::path(post, path = "/tables/{name}/rows",
    params(("name" = String, Path), Choices),
    request_body(description = "A file, which may be gzipped, or a form of files",
        content(("application/octet-stream"), ("multipart/form-data"))),
    responses(
        (status = 200, description = "The rows are stored", body = LoadedBody),
        (status = "default", description = "An error; nothing was loaded", body = ErrorBody),
    ),
)]
pub async fn append(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    table: Result<Path<String>, PathRejection>,
    choices: Result<Query<Choices>, QueryRejection>,
    headers: HeaderMap,
    (watched, once): (Watched, Once),
    body: Body,
) -> Result<Json<LoadedBody>, Refusal> {
    let started = Instant::now();
    let (Path(table), Query(choices)) = (table?, choices?);
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    upload::check_size(text(CONTENT_LENGTH).parse().unwrap_or(0), app.max_upload_bytes).map_err(Refusal::too_large)?;
    let mut body = Box::pin(chunks(body, app.max_upload_bytes));

    let (files, queue) = mpsc::channel(1);
    let (session, control) = (app.database.session(role), watched.running.control.clone());
    let is_dry = choices.dry_run == Some(true);
    let loading = blocking(move || once.run(|once| load(session, queue, is_dry, once, &control)));
    let receiver = Receiver { table: catalog_name(&app, table), choices, files };
    let received = match multer::parse_boundary(text(CONTENT_TYPE)) {
        Ok(boundary) => receiver.form(multer::Multipart::new(&mut body, boundary)).await,
        Err(_) => receiver.file(None, text(CONTENT_TYPE), &mut body).await,
    };
    if received.is_ok() {
        receiver.files.send(None).await.ok();
    }
    drop(receiver);
    // Many clients read no answer until they have sent everything.
    while let Some(Ok(_)) = body.next().await {}

    received.map_err(|error| match error.code {
        Code::PROGRAM_LIMIT_EXCEEDED => Refusal::too_large(error),
        _ => error.into(),
    })?;
    let mut loaded = loading.await.map_err(Refusal::or_not_found)?;
    app.metrics.answered(metrics::HTTP, started, None);
    loaded.notices = watched.running.take_notices().into_iter().map(|notice| notice.message).collect();
    loaded.elapsed_ms = started.elapsed().as_micros() as f64 / 1000.0;
    Ok(Json(loaded))
}

/// Loads files until `None` says that they were all. If the queue closes without that, it commits nothing.
fn load(
    mut session: Session,
    mut queue: mpsc::Receiver<Option<File>>,
    is_dry: bool,
    once: &mut Once,
    control: &Control,
) -> Result<LoadedBody> {
    let files = std::iter::from_fn(|| queue.blocking_recv().ok_or_else(upload::incomplete).transpose());
    let (mut is_first, mut replaces) = (true, false);
    let files = files.map(|file| {
        let (mut load, reader) = file?;
        load.replace &= std::mem::take(&mut is_first);
        replaces |= load.replace;
        Ok((load, reader))
    });
    let Loaded { rows, evidence, created } = session.load_all(files, control)?;
    if replaces && rows == 0 {
        let error = Code::BAD_COPY_FILE_FORMAT.error("there is no row to replace the table's rows with");
        return Err(error.with_hint("To empty the table, run TRUNCATE."));
    }
    if is_dry { session.rehearse(control) } else { once.claim().and_then(|()| session.finish(control)) }?;
    Ok(LoadedBody { rows, evidence, created, ..LoadedBody::default() })
}

/// The body's chunks, within the limits. It ends after its first error.
fn chunks(body: Body, max_bytes: u64) -> impl Stream<Item = Result<Bytes>> {
    let chunks = futures::stream::try_unfold((body.into_data_stream(), 0), move |(mut body, bytes)| async move {
        let Some(chunk) = upload::patiently(body.next()).await? else { return Ok(None) };
        let chunk = chunk.map_err(|_| upload::incomplete())?;
        let bytes = bytes + chunk.len() as u64;
        upload::check_size(bytes, max_bytes)?;
        Ok(Some((chunk, (body, bytes))))
    });
    chunks.fuse()
}

struct Receiver {
    table: String,
    choices: Choices,
    files: mpsc::Sender<Option<File>>,
}

impl Receiver {
    async fn form(&self, mut form: multer::Multipart<'_>) -> Result<()> {
        while !self.files.is_closed()
            && let Some(part) = form.next_field().await.map_err(malformed)?
        {
            let name = part.file_name().map(str::to_owned);
            let kind = part.content_type().map(ToString::to_string).unwrap_or_default();
            self.file(name, &kind, part.map_err(malformed)).await?;
        }
        Ok(())
    }

    /// Stops early, and without an error of its own, if the loader does.
    async fn file(
        &self,
        name: Option<String>,
        kind: &str,
        mut chunks: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<()> {
        let file = name.or_else(|| self.choices.file.clone());
        let format = match &self.choices.format {
            Some(format) => Some(format.parse()?),
            None => file.as_deref().and_then(Format::of_file).or(kind.starts_with("text/csv").then_some(Format::Csv)),
        };
        let format = format.ok_or_else(|| {
            let error = Code::INVALID_PARAMETER_VALUE
                .error(format!("the format of {} is not known", file.as_deref().unwrap_or("the upload")));
            error.with_hint(format!("Add ?format= with one of {}.", Format::names()))
        })?;
        let load = self.choices.load(&self.table, format, file)?;
        let (sender, reader) = upload::channel();
        self.files.send(Some((load, reader))).await.ok();
        while let Some(chunk) = chunks.try_next().await? {
            if !sender.send(chunk).await {
                return Ok(());
            }
        }
        sender.finish().await;
        Ok(())
    }
}

fn malformed(error: multer::Error) -> Error {
    match error {
        multer::Error::StreamReadFailed(cause) => cause.downcast().map_or_else(|_| upload::incomplete(), |ours| *ours),
        other => Code::BAD_COPY_FILE_FORMAT.error(format!("the multipart form is malformed: {other}")),
    }
}
