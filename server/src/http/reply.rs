//! A result as an HTTP response: whole if it is small, and streamed if not.
//!
//! The status of a streamed answer has been sent before its end is known. If it then fails, the connection is
//! broken off without the closing chunk, which every HTTP client reports as an error.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, Version};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use marginalia_base::{Code, Error, Result};
use marginalia_database::Rows;
use marginalia_pg_catalog::PostgresType;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::header;
use crate::app::{Notice, blocking};
use crate::cursor::Cursor;
use crate::encode::delimited::Delimited;
use crate::encode::json;

/// An answer up to this size is sent whole, so that a failure anywhere in it gets a proper status.
const WHOLE_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 1 << 20;
/// HTTP/1.0 has no chunks, so an answer that was cut short would look whole.
const HTTP_1_0_BYTES: usize = 256 << 20;
const NOTICE_HEADERS: usize = 20;
const NOTICE_HEADER_CHARACTERS: usize = 400;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const ARROW: &str = "application/vnd.apache.arrow.stream";
const PARQUET: &str = "application/vnd.apache.parquet";
/// A row group is held until it is whole.
const ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Csv,
    /// CSV in which no text can run as a formula.
    Spreadsheet,
    Arrow,
    Parquet,
}

impl Format {
    /// The one that was named, or else the first of those that `Accept` likes best.
    pub fn choose(named: Option<Format>, headers: &HeaderMap) -> Format {
        let accepted = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
        let accepted = accepted.to_ascii_lowercase();
        let offers = accepted.split(',').filter_map(|offer| {
            let mut parts = offer.split(';').map(str::trim);
            let format = match parts.next()? {
                "application/json" => Format::Json,
                "text/csv" => Format::Csv,
                ARROW => Format::Arrow,
                PARQUET => Format::Parquet,
                _ => return None,
            };
            let quality: f32 = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
            (quality > 0.0).then_some((format, quality))
        });
        let best = offers.min_by(|(_, a), (_, b)| b.total_cmp(a)).map(|(format, _)| format);
        match named.or(best).unwrap_or(Format::Json) {
            // What a browser downloads opens in a spreadsheet.
            Format::Csv if headers.get("sec-fetch-mode").is_some_and(|mode| mode == "navigate") => Format::Spreadsheet,
            format => format,
        }
    }
}

/// The JSON form of a result. Its rows are written by [`json::rows`], between the other two parts.
#[derive(ToSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct AnswerBody {
    columns: Vec<ColumnBody>,
    /// Each row is an array of its values, in the order of `columns`.
    rows: Vec<Vec<serde_json::Value>>,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize, ToSchema)]
struct ColumnBody {
    name: String,
    /// As PostgreSQL names it.
    r#type: String,
}

#[derive(Serialize, ToSchema)]
struct Summary {
    /// How many worlds the probabilities rest on. Null for an answer that is certain.
    worlds: Option<u64>,
    converged: bool,
    /// What the doubt about the model rests on: `sample`, `training` or `assumed`. Null if the weights are taken as true.
    calibration: Option<&'static str>,
    elapsed_ms: f64,
    /// What a statement did, such as `INSERT 0 3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    notices: Vec<String>,
    /// Those of the notices that are warnings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    warnings: Vec<String>,
}

pub struct Reply {
    cursor: Cursor,
    encoder: Encoder,
    summary: Summary,
    started: Instant,
    out: Vec<u8>,
    finished: bool,
}

enum Encoder {
    Json,
    Csv(Delimited),
    Arrow(Box<StreamWriter<Vec<u8>>>, SchemaRef),
    Parquet(Box<ArrowWriter<Vec<u8>>>, SchemaRef),
}

impl Reply {
    pub fn new(
        rows: Rows,
        command: Option<String>,
        notices: Vec<Notice>,
        format: Format,
        started: Instant,
    ) -> Result<Self> {
        let (schema, sampling) = (&rows.schema, rows.sampling.as_ref());
        let notices: Vec<Notice> = notices.into_iter().chain(Notice::of(sampling)).collect();
        let summary = Summary {
            worlds: sampling.map(|sampling| sampling.worlds),
            converged: sampling.is_none_or(|sampling| sampling.converged),
            calibration: sampling.and_then(|sampling| Some(sampling.calibration?.name())),
            elapsed_ms: 0.0,
            command,
            warnings: notices.iter().filter(|it| it.is_warning).map(|it| it.message.clone()).collect(),
            notices: notices.into_iter().map(|notice| notice.message).collect(),
        };
        let mut out = Vec::new();
        let encoder = match format {
            Format::Json => {
                let columns = schema.fields().iter().map(|field| ColumnBody {
                    name: field.name().clone(),
                    r#type: PostgresType::name(field.data_type()),
                });
                out.extend_from_slice(b"{\"columns\":");
                json::serialize(&columns.collect::<Vec<_>>(), &mut out);
                out.extend_from_slice(b",\"rows\":[");
                Encoder::Json
            }
            Format::Csv | Format::Spreadsheet => {
                let csv = Delimited::csv(format == Format::Spreadsheet);
                if csv.for_spreadsheet {
                    // Without this mark, Excel reads UTF-8 as its locale's own encoding.
                    out.extend_from_slice("\u{feff}".as_bytes());
                }
                if !schema.fields().is_empty() {
                    csv.rows(&Delimited::header(schema)?, &mut out, |out, line| line(out))?;
                }
                Encoder::Csv(csv)
            }
            Format::Arrow => {
                let schema = retyped(schema, portable);
                Encoder::Arrow(Box::new(StreamWriter::try_new(Vec::new(), &schema)?), schema)
            }
            Format::Parquet => {
                // Parquet's own intervals are unsigned, and end at milliseconds.
                let held = |it: &DataType| if let DataType::Interval(_) = it { DataType::Utf8 } else { portable(it) };
                let schema = retyped(schema, held);
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties)).map_err(unwritable)?;
                Encoder::Parquet(Box::new(writer), schema)
            }
        };
        Ok(Reply { cursor: Cursor::new(rows), encoder, summary, started, out, finished: false })
    }

    /// Encodes the start of the answer. It may block.
    pub fn begun(mut self, version: Version) -> Result<Self> {
        let can_stream = version >= Version::HTTP_11;
        self.fill(if can_stream { WHOLE_BYTES } else { HTTP_1_0_BYTES })?;
        if self.finished || can_stream {
            return Ok(self);
        }
        Err(Code::PROGRAM_LIMIT_EXCEEDED.error(format!("an answer over {} MiB needs HTTP/1.1", HTTP_1_0_BYTES >> 20)))
    }

    /// The whole answer. It may block.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.fill(usize::MAX)?;
        Ok(self.out)
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        while !self.finished && self.out.len() < bytes {
            let first = self.cursor.taken == 0;
            let batch = self.cursor.next(usize::MAX)?;
            self.finished = batch.is_none();
            match (&mut self.encoder, batch) {
                (Encoder::Json, Some(batch)) => json::rows(&batch, first, &mut self.out)?,
                (Encoder::Json, None) => {
                    self.summary.elapsed_ms = self.started.elapsed().as_micros() as f64 / 1000.0;
                    self.out.push(b']');
                    let brace = self.out.len();
                    json::serialize(&self.summary, &mut self.out);
                    // The summary's members join the object that is already open.
                    self.out[brace] = b',';
                }
                (Encoder::Csv(csv), Some(batch)) => csv.rows(&batch, &mut self.out, |out, line| line(out))?,
                (Encoder::Csv(_), None) => {}
                (Encoder::Arrow(writer, schema), batch) => {
                    match batch {
                        Some(batch) => writer.write(&with_schema(&batch, schema)?)?,
                        None => writer.finish()?,
                    }
                    self.out.append(writer.get_mut());
                }
                (Encoder::Parquet(writer, schema), batch) => {
                    match batch {
                        Some(batch) => writer.write(&with_schema(&batch, schema)?).map_err(unwritable)?,
                        None => drop(writer.finish().map_err(unwritable)?),
                    }
                    if writer.memory_size() > ROW_GROUP_BYTES {
                        writer.flush().map_err(unwritable)?;
                    }
                    self.out.append(writer.inner_mut());
                }
            }
        }
        Ok(())
    }

    pub fn into_response(mut self) -> Response {
        let (headers, start) = (self.headers(), std::mem::take(&mut self.out));
        if self.finished {
            return (headers, Body::from(start)).into_response();
        }
        let rest = stream::try_unfold(self, |mut reply| {
            blocking(move || {
                if reply.finished {
                    return Ok(None);
                }
                reply.out.reserve(CHUNK_BYTES + CHUNK_BYTES / 4);
                reply.fill(CHUNK_BYTES)?;
                Ok(Some((std::mem::take(&mut reply.out), reply)))
            })
        });
        let rest = rest.map_err(|error| {
            tracing::error!(code = error.code.0, "an answer was cut short");
            io::Error::other(error)
        });
        (headers, Body::from_stream(stream::iter([Ok(start)]).chain(rest))).into_response()
    }

    fn headers(&self) -> HeaderMap {
        let kind = match self.encoder {
            Encoder::Json => "application/json",
            Encoder::Csv(_) => "text/csv; charset=utf-8",
            Encoder::Arrow(..) => ARROW,
            Encoder::Parquet(..) => PARQUET,
        };
        let Summary { worlds, converged, calibration, command, notices, warnings, .. } = &self.summary;
        // The last notices are kept, since the warning about convergence is among them.
        let last = |name: &'static str, texts: &[String]| -> Vec<(&str, String)> {
            let kept = texts[texts.len().saturating_sub(NOTICE_HEADERS)..].iter();
            kept.map(|text| (name, text.chars().take(NOTICE_HEADER_CHARACTERS).collect())).collect()
        };
        let ours = std::iter::once((header::CONVERGED, converged.to_string()))
            .chain(worlds.map(|worlds| (header::WORLDS, worlds.to_string())))
            .chain(calibration.map(|basis| (header::CALIBRATION, basis.to_owned())))
            .chain(command.clone().map(|command| (header::COMMAND, command)))
            .chain(last(header::NOTICE, notices))
            .chain(last(header::WARNING, warnings));
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        for (name, text) in ours {
            let value = utf8_percent_encode(&text, ESCAPED).to_string();
            headers.append(name, value.try_into().expect("percent-encoded text is a valid header"));
        }
        headers
    }
}

fn unwritable(error: ParquetError) -> Error {
    let error = Code::FEATURE_NOT_SUPPORTED.error(format!("the answer cannot be written as Parquet: {error}"));
    error.with_hint("Cast a column that Parquet cannot hold to text.")
}

fn retyped(schema: &Schema, retype: impl Fn(&DataType) -> DataType) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_data_type(retype(field.data_type())));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Not every reader of Arrow knows view types, and few know decimals of 256 bits.
fn portable(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Decimal256(..) => DataType::Float64,
        DataType::List(item) => DataType::new_list(portable(item.data_type()), true),
        DataType::Dictionary(_, values) => portable(values),
        other => other.clone(),
    }
}

fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let convert = |column: &ArrayRef, to: &DataType| match (column.data_type(), to) {
        // Arrow's own casts give neither the nearest float nor SQL's text.
        (_, DataType::Float64) => marginalia_values::cast(column, to),
        (DataType::Interval(_), DataType::Utf8) => {
            Ok(cast(&marginalia_values::cast(column, &DataType::Utf8View)?, to)?)
        }
        _ => Ok(cast(column, to)?),
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| convert(column, field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}
