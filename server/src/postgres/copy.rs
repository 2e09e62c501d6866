//! `COPY ... FROM STDIN` and `COPY ... TO STDOUT`.

use arrow::datatypes::SchemaRef;
use marginalia_base::{Code, CopyOptions, Format};
use marginalia_database::{Load, Rows};
use marginalia_formats::{BINARY_HEADER, BINARY_TRAILER};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA};

use super::connection::Connection;
use super::rows::{Formats, message, tuples};
use super::{Outcome, Stop};
use crate::app::{Notice, blocking};
use crate::cursor::Cursor;
use crate::encode::delimited::Delimited;
use crate::encode::text;
use crate::upload;

impl Connection<'_> {
    pub async fn copy_in(&mut self, load: Load, columns: usize) -> Outcome<String> {
        let code = i8::from(load.format == Format::Binary);
        self.socket.send(CopyInResponse::new(code, columns as i16, vec![code.into(); columns]));
        self.socket.flush().await?;
        let (sender, reader) = upload::channel();
        let (session, control) = (self.session.clone(), self.running.control.clone());
        let loading = blocking(move || session.lock().load(&load, reader, &control));
        let received = self.receive_copy(sender).await;
        if let Err(Stop::Connection(error)) = received {
            return Err(error.into());
        }
        // The loader has the session, so it is waited for even after an error of the client's.
        let loaded = match self.wait(loading).await {
            Err(Stop::Connection(error)) => return Err(error.into()),
            loaded => received.and(loaded)?,
        };
        if loaded.evidence > 0 {
            let message = format!("cells that became evidence: {}", loaded.evidence);
            self.socket.notice(Notice { is_warning: false, message });
        }
        Ok(format!("COPY {}", loaded.rows))
    }

    /// Stops early, and without an error of its own, if the loader does.
    async fn receive_copy(&mut self, sender: upload::Sender) -> Outcome {
        let mut bytes = 0;
        loop {
            match upload::patiently(self.socket.receive()).await??.message {
                Frontend::CopyData(chunk) => {
                    bytes += chunk.data.len() as u64;
                    upload::check_size(bytes, self.door.app.max_upload_bytes)?;
                    if !sender.send(chunk.data).await {
                        return Ok(());
                    }
                }
                Frontend::CopyDone(_) => {
                    sender.finish().await;
                    return Ok(());
                }
                Frontend::CopyFail(failure) => {
                    return Err(Code::QUERY_CANCELED
                        .error(format!("COPY from stdin failed: {}", failure.message))
                        .into());
                }
                // A client may have sent these before it knew that the statement was a COPY.
                Frontend::Flush(_) | Frontend::Sync(_) => {}
                _ => return Err(Code::PROTOCOL_VIOLATION.error("unexpected message during COPY from stdin").into()),
            }
        }
    }

    pub async fn copy_out(&mut self, rows: Rows, options: Option<CopyOptions>) -> Outcome<String> {
        self.answered(rows.sampling);
        let count = match options {
            Some(options) => {
                let format = self.begin_copy_out(&rows.schema, options).await?;
                self.copy_rows(rows, &format).await?
            }
            None => self.copy_binary(rows).await?,
        };
        self.socket.send(CopyDone::new());
        Ok(format!("COPY {count}"))
    }

    /// Clients expect the header in the same message as the first row, or else as the trailer.
    async fn copy_binary(&mut self, rows: Rows) -> Outcome<usize> {
        let columns = rows.schema.fields().len();
        self.socket.send(CopyOutResponse::new(1, columns as i16, vec![1; columns]));
        let (mut cursor, formats, mut header) =
            (Cursor::new(rows), Formats::new(vec![1], columns)?, &BINARY_HEADER[..]);
        while let Some(batch) = cursor.next(usize::MAX)? {
            let messages = tuples(&batch, &formats, MESSAGE_TYPE_BYTE_COPY_DATA, std::mem::take(&mut header))?;
            self.send_piece(&messages, cursor.taken == batch.num_rows()).await?;
        }
        self.socket.send(CopyData::new([header, BINARY_TRAILER].concat().into()));
        Ok(cursor.taken)
    }

    pub async fn begin_copy_out(&mut self, schema: &SchemaRef, options: CopyOptions) -> Outcome<Delimited> {
        let columns = schema.fields().len();
        self.socket.send(CopyOutResponse::new(0, columns as i16, vec![0; columns]));
        let format = Delimited { options, form: text::postgres, for_spreadsheet: false };
        if format.options.header {
            let names = Delimited::header(schema)?;
            self.copy_rows(Rows::new(names.schema(), vec![names]), &format).await?;
        }
        Ok(format)
    }

    /// Clients expect one message for each row.
    pub async fn copy_rows(&mut self, rows: Rows, format: &Delimited) -> Outcome<usize> {
        let (mut cursor, mut out) = (Cursor::new(rows), Vec::new());
        while let Some(batch) = cursor.next(usize::MAX)? {
            out.clear();
            format.rows(&batch, &mut out, |out, line| message(MESSAGE_TYPE_BYTE_COPY_DATA, out, line))?;
            self.send_piece(&out, cursor.taken == batch.num_rows()).await?;
        }
        Ok(cursor.taken)
    }
}
