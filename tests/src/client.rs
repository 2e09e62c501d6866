//! A session that answers in text, and panics where a test would unwrap.

use std::collections::BTreeMap;
use std::sync::mpsc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use marginalia_base::{Control, Error, Event, Result};
use marginalia_database::{Database, Load, Loaded, Options, Output, Role, Sampling, ScalarValue, Session};

/// The defaults, with the ready-made models.
pub fn options() -> Options {
    Options { models: marginalia_models::library(None), ..Options::default() }
}

pub struct Client {
    pub database: Database,
    pub session: Session,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub tag: String,
    pub columns: Vec<String>,
    /// NULL is `NULL`.
    pub rows: Vec<Vec<String>>,
    /// Whether the answer converged, if it was sampled.
    pub converged: Option<bool>,
    /// What its doubt about the model rests on.
    pub calibration: Option<&'static str>,
    /// Notices and warnings.
    pub notices: Vec<String>,
}

impl Client {
    pub fn new(database: &Database, role: Role) -> Self {
        Client { database: database.clone(), session: database.session(role) }
    }

    /// The owner of a new database.
    pub fn in_memory() -> Self {
        Client::new(&Database::in_memory_with(options()), Role::Owner)
    }

    /// Another session of the same database.
    pub fn another(&self) -> Self {
        Client::new(&self.database, self.session.role())
    }

    pub fn try_run(&mut self, sql: &str) -> Result<Reply> {
        self.try_run_with(sql, &[])
    }

    pub fn try_run_with(&mut self, sql: &str, parameters: &[ScalarValue]) -> Result<Reply> {
        let (sender, events) = mpsc::channel();
        let control = Control::new(move |event| drop(sender.send(event)));
        let (mut reply, rows) = match self.session.execute_script(sql, parameters, &control)? {
            Output::Done { tag } | Output::Deallocate { tag, .. } | Output::Close { tag, .. } => {
                (Reply { tag, ..Reply::default() }, None)
            }
            Output::Rows { tag, rows } => (Reply { tag, ..Reply::default() }, Some(rows)),
            Output::CopyOut { rows, .. } => (Reply::default(), Some(rows)),
            Output::CopyIn { .. } | Output::Subscribe { .. } => (Reply::default(), None),
        };
        if let Some(rows) = rows {
            reply.columns = rows.schema.fields().iter().map(|field| field.name().clone()).collect();
            reply.converged = rows.sampling.map(|Sampling { converged, .. }| converged);
            reply.calibration = rows.sampling.and_then(|sampling| Some(sampling.calibration?.name()));
            for batch in rows {
                reply.rows.extend(as_text(&batch?)?);
            }
        }
        reply.notices.extend(events.try_iter().filter_map(|event| match event {
            Event::Notice(text) | Event::Warning(text) => Some(text),
            Event::Progress(_) => None,
        }));
        Ok(reply)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Reply {
        match self.try_run(sql) {
            Ok(reply) => reply,
            Err(error) => panic!("{sql:.500}\nfailed: {error:?}"),
        }
    }

    /// Each row's values, joined by ` | `.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        self.run(sql).rows.iter().map(|row| row.join(" | ")).collect()
    }

    /// The one row of a query, as [`Client::rows`] gives it.
    #[track_caller]
    pub fn row(&mut self, sql: &str) -> String {
        let [row] = <[String; 1]>::try_from(self.rows(sql)).expect("one row");
        row
    }

    /// For a query that ends with `probability` and `std_error`: those two, by the rest of the row.
    #[track_caller]
    pub fn probabilities(&mut self, sql: &str) -> BTreeMap<String, (f64, f64)> {
        let split = |row: &Vec<String>| {
            let [key @ .., probability, std_error] = &row[..] else { panic!("{sql}\nhas no probabilities") };
            (key.join(" | "), (probability.parse().expect("a number"), std_error.parse().expect("a number")))
        };
        self.run(sql).rows.iter().map(split).collect()
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> Error {
        match self.try_run(sql) {
            Ok(reply) => panic!("{sql:.500}\nshould have failed, but gave {reply:?}"),
            Err(error) => error,
        }
    }

    pub fn load(&mut self, load: &Load, bytes: impl AsRef<[u8]>) -> Result<Loaded> {
        let loaded = self.session.load(load, bytes.as_ref(), &Control::default())?;
        self.session.finish(&Control::default())?;
        Ok(loaded)
    }
}

fn as_text(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    Ok((0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()).collect())
}
