//! A client's socket, as messages in and out. Output is gathered until it is flushed.

use std::io;

use bytes::{BufMut, BytesMut};
use marginalia_base::{Code, Error, Violation};
use marginalia_schema::Catalog;
use pgwire::api::ClientInfo;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::startup::Handshake;
use crate::app::Notice;

const MAX_MESSAGE_BYTES: usize = 256 << 20;
const BUFFER_BYTES: usize = 16 << 10;
/// How much a client may send ahead of a running statement and still have its leaving noticed.
const READ_AHEAD_BYTES: usize = 1 << 20;

pub struct Socket {
    stream: MaybeTls,
    context: DecodeContext,
    input: BytesMut,
    output: BytesMut,
    /// The session's `client_min_messages`.
    pub least_severity: String,
}

pub struct Received {
    pub message: PgWireFrontendMessage,
    /// False if the decoder had to replace bytes in the message's SQL.
    pub is_utf8: bool,
}

impl Socket {
    pub fn new(handshake: Handshake) -> Self {
        let mut context = DecodeContext::new(handshake.protocol_version());
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
        let parts = handshake.into_parts();
        Socket {
            stream: parts.io,
            context,
            input: parts.read_buf,
            output: parts.write_buf,
            least_severity: String::new(),
        }
    }

    /// The next message. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> io::Result<Received> {
        loop {
            if let Some((&[kind, length @ ..], body)) = self.input.split_first_chunk::<5>() {
                let length = (u32::from_be_bytes(length) as usize).saturating_sub(4);
                if length > MAX_MESSAGE_BYTES {
                    let message = format!("a message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
                    return Err(io::Error::other(Code::PROGRAM_LIMIT_EXCEEDED.error(message)));
                }
                // A Query starts with its SQL, and a Parse with a name and then its SQL.
                let mut texts = body.get(..length).unwrap_or_default().split(|&byte| byte == 0).take(2);
                let is_utf8 = !matches!(kind, b'Q' | b'P') || texts.all(|text| str::from_utf8(text).is_ok());
                match PgWireFrontendMessage::decode(&mut self.input, &self.context) {
                    Ok(Some(message)) => return Ok(Received { message, is_utf8 }),
                    Ok(None) => {}
                    Err(error) => return Err(io::Error::other(Code::PROTOCOL_VIOLATION.error(error.to_string()))),
                }
            }
            self.read().await?;
        }
    }

    /// Ends only when the client has gone.
    pub async fn closed(&mut self) -> io::Error {
        while self.input.len() < READ_AHEAD_BYTES {
            if let Err(error) = self.read().await {
                return error;
            }
        }
        std::future::pending().await
    }

    async fn read(&mut self) -> io::Result<()> {
        self.input.reserve(BUFFER_BYTES / 2);
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    pub fn send(&mut self, message: impl Message) {
        message.encode(&mut self.output).expect("our messages are within the protocol's sizes");
    }

    /// Sends messages that are already encoded.
    pub async fn send_encoded(&mut self, messages: &[u8]) -> io::Result<()> {
        self.output.put_slice(messages);
        if self.output.len() > BUFFER_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all_buf(&mut self.output).await?;
        self.stream.flush().await
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.stream.shutdown().await
    }

    pub fn notice(&mut self, notice: Notice) {
        if self.least_severity == "error" || (self.least_severity == "warning" && !notice.is_warning) {
            return;
        }
        let (severity, code) = if notice.is_warning { ("WARNING", "01000") } else { ("NOTICE", "00000") };
        self.send(NoticeResponse::new(fields(severity, code, [(b'M', Some(notice.message))])));
    }

    /// `sql` is the text that the error's position refers to.
    pub fn error(&mut self, error: Error, sql: &str) {
        self.send(error_response("ERROR", error, sql));
    }
}

pub fn error_response(severity: &str, error: Error, sql: &str) -> ErrorResponse {
    // The protocol counts characters from the start of the text.
    let position = error.position.filter(|_| !sql.is_empty()).map(|(line, column)| {
        let lines_before = sql.split_inclusive('\n').take(line as usize - 1);
        (lines_before.flat_map(str::chars).count() as u64 + column).to_string()
    });
    let Violation { table, column, constraint, detail } = *error.violation.unwrap_or_default();
    let (schema, table) = table.as_deref().map(Catalog::split_name).unzip();
    let rest = [
        (b'M', Some(error.message)),
        (b'D', detail),
        (b'H', error.hint),
        (b'P', position),
        (b's', schema.map(str::to_owned)),
        (b't', table.map(str::to_owned)),
        (b'c', column),
        (b'n', constraint),
    ];
    ErrorResponse::new(fields(severity, error.code.0, rest))
}

fn fields<const N: usize>(severity: &str, code: &str, rest: [(u8, Option<String>); N]) -> Vec<(u8, String)> {
    let first = [(b'S', severity), (b'V', severity), (b'C', code)].map(|(kind, text)| (kind, text.to_owned()));
    // A zero byte in quoted data would end the field, and let the data write fields of its own.
    let rest = rest.into_iter().filter_map(|(kind, text)| Some((kind, text?.replace('\0', "\\0"))));
    first.into_iter().chain(rest).collect()
}
