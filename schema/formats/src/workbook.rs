//! A sheet of an Excel workbook, rewritten as CSV, so that titles, headers and types are found as in any table.

use std::fmt::Write;
use std::io::{self, Cursor, Read};

use calamine::{DataRef, DataType, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use chrono::{Datelike, NaiveDateTime, NaiveTime, TimeDelta};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Result};
use zip::ZipArchive;

use crate::names::{check_width, shown};
use crate::source::check_inflation;
use crate::values::{may_be_thousands, needs_decimal_comma};
use crate::{Decimal, Options, malformed};

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// The fields of one row, from its first value to its last.
struct Row {
    number: u32,
    columns: std::ops::RangeInclusive<u32>,
    fields: String,
}

pub fn as_csv(file: &[u8], options: &Options, control: &Control) -> Result<String> {
    check_archive(file, control)?;
    let mut workbook = Workbook::new(Cursor::new(file)).map_err(not_workbook)?;
    let name = choose(&mut workbook, options.sheet.as_deref())?;
    control.notice(format!("sheet {}", shown(&name)));
    let merged = workbook.merge_cells_by_sheet_name(&name).map_err(not_workbook)?;
    let tall = merged.iter().filter(|range| range.end.0 > range.start.0).map(|range| u64::from(range.start.0) + 1);
    if let Some(line) = tall.min() {
        control.notice(format!("cells are merged over rows, first on line {line}: only the top one has the value"));
    }
    let rows = rows(&mut workbook, &name, file.len() as u64, options.decimal == Some(Decimal::Comma), control)?;
    let first = rows.iter().map(|row| *row.columns.start()).min().unwrap_or_default();
    let last = rows.iter().map(|row| *row.columns.end()).max().unwrap_or_default();
    check_width((last - first) as usize + 1)?;
    let (mut csv, mut next_number) = (String::new(), 0);
    for Row { number, columns, fields } in rows {
        pad(&mut csv, '\n', number - next_number);
        pad(&mut csv, ',', columns.start() - first);
        csv.push_str(&fields);
        pad(&mut csv, ',', last - columns.end());
        next_number = number;
        check_inflation(file.len() as u64, csv.len() as u64)?;
    }
    Ok(csv)
}

fn pad(text: &mut String, mark: char, count: u32) {
    text.extend(std::iter::repeat_n(mark, count as usize));
}

/// Inflates each member once, since the workbook's reader sets no limit, and stops before a member's checksum.
fn check_archive(file: &[u8], control: &Control) -> Result<()> {
    const STEP_BYTES: u64 = 1 << 20;
    let (mut archive, mut inflated) = (ZipArchive::new(Cursor::new(file)).map_err(not_workbook)?, 0);
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(not_workbook)?;
        while let more @ 1.. = io::copy(&mut member.by_ref().take(STEP_BYTES), &mut io::sink()).map_err(not_workbook)? {
            inflated += more;
            control.check()?;
            check_inflation(file.len() as u64, inflated)?;
        }
    }
    Ok(())
}

/// The sheet that was named, or else the only one that is shown and has cells.
fn choose(workbook: &mut Workbook, named: Option<&str>) -> Result<String> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let sheets = sheets.map(|sheet| (sheet.name.clone(), sheet.visible == SheetVisible::Visible)).collect_vec();
    let mut fitting = Vec::new();
    for (name, is_shown) in &sheets {
        let fits = match named {
            Some(named) => name.to_lowercase() == named.to_lowercase(),
            None => *is_shown && has_cells(workbook, name)?,
        };
        fitting.extend(fits.then_some(name));
    }
    let message = match (&fitting[..], named) {
        ([name], _) => return Ok((*name).clone()),
        (_, Some(named)) => format!("the workbook has no sheet {}", shown(named)),
        ([], None) => "the workbook shows no sheet with cells".to_owned(),
        (_, None) => format!("the workbook has {} sheets with cells", fitting.len()),
    };
    let hint = format!("Set sheet to one of {}.", sheets.iter().take(50).map(|(name, _)| shown(name)).join(", "));
    Err(Code::INVALID_PARAMETER_VALUE.error(message).with_hint(hint))
}

fn has_cells(workbook: &mut Workbook, name: &str) -> Result<bool> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(not_workbook)?;
    while let Some(cell) = cells.next_cell().map_err(not_workbook)? {
        if *cell.get_value() != DataRef::Empty {
            return Ok(true);
        }
    }
    Ok(false)
}

fn rows(workbook: &mut Workbook, name: &str, file_bytes: u64, is_comma: bool, control: &Control) -> Result<Vec<Row>> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(not_workbook)?;
    let (mut rows, mut bytes, mut marks) = (Vec::<Row>::new(), 0, Marks::default());
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(not_workbook)? {
        let (number, column) = cell.pos;
        if cell.value == DataRef::Empty {
            if cell.formula.is_none() {
                continue;
            }
            let cause = format!("the formula in column {} was saved without its value", column + 1);
            return Err(
                malformed(u64::from(number) + 1, cause).with_hint("Open the file in a spreadsheet and save it.")
            );
        }
        match rows.last() {
            Some(row) if cell.pos <= (row.number, *row.columns.end()) => {
                return Err(not_workbook("its cells are out of order"));
            }
            Some(row) if row.number == number => {}
            _ => rows.push(Row { number, columns: column..=column, fields: String::new() }),
        }
        let row = rows.last_mut().expect("it was just found or pushed");
        let before = row.fields.len();
        pad(&mut row.fields, ',', column - row.columns.end());
        write_field(&cell.value, is_comma, &mut row.fields).expect("a string takes any text");
        if !is_comma {
            marks.check(&cell.value, cell.pos)?;
        }
        row.columns = *row.columns.start()..=column;
        bytes += (row.fields.len() - before) as u64;
        check_inflation(file_bytes, bytes)?;
        control.check()?;
    }
    Ok(rows)
}

/// The columns with a number such as 1.234, and the first row of each that has text such as `1,5`. A column with both
/// would be read with a decimal comma, and the number as a thousand and more.
#[derive(Default)]
struct Marks {
    points: HashSet<u32>,
    commas: HashMap<u32, u32>,
}

impl Marks {
    fn check(&mut self, value: &DataRef, (row, column): (u32, u32)) -> Result<()> {
        match value {
            DataRef::Float(it) if it.fract() != 0.0 && may_be_thousands(&it.to_string()) => {
                self.points.extend([column])
            }
            _ if value.get_string().is_some_and(needs_decimal_comma) => drop(self.commas.entry(column).or_insert(row)),
            _ => return Ok(()),
        }
        self.commas.get(&column).filter(|_| self.points.contains(&column)).map_or(Ok(()), |&row| {
            let cause = format!("column {} has text with a decimal comma among its numbers", column + 1);
            Err(malformed(u64::from(row) + 1, cause).with_hint("Set decimal to comma."))
        })
    }
}

fn write_field(value: &DataRef, is_comma: bool, out: &mut String) -> std::fmt::Result {
    let mark = if is_comma { "," } else { "." };
    let text = match value {
        DataRef::Int(number) => return write!(out, "{number}"),
        // Past 2⁵³ the last digits of a whole number are not known.
        DataRef::Float(number) if number.abs() > 2f64.powi(53) => &format!("{number:e}").replace('.', mark),
        DataRef::Float(number) => &number.to_string().replace('.', mark),
        DataRef::Bool(truth) => return write!(out, "{truth}"),
        DataRef::DateTime(moment) => return write_moment(moment, out),
        DataRef::Error(error) => &error.to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text,
        DataRef::SharedString(text) => *text,
        DataRef::Empty => "",
    };
    match text.contains([',', '"', '\n', '\r']) {
        true => write!(out, "\"{}\"", text.replace('"', "\"\"")),
        false => out.write_str(text),
    }
}

/// Excel counts days. A time of day is less than one, and a duration is known by its format.
fn write_moment(moment: &ExcelDateTime, out: &mut String) -> std::fmt::Result {
    let days = moment.as_f64();
    // `calamine` panics far beyond the year 9999, and makes up for Excel's 29 February 1900 even before day 0.
    let before_1900 = |it: NaiveDateTime| it - TimeDelta::days(i64::from(it.year() < 1900));
    match (days.abs() < 3e6).then(|| moment.as_datetime()).flatten().map(before_1900) {
        _ if moment.is_duration() || (0.0..1.0).contains(&days) => {
            let milliseconds = (days.abs() * 86_400_000.0).round() as u64;
            let (sign, seconds) = (if days < 0.0 { "-" } else { "" }, milliseconds / 1000);
            write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
            if milliseconds.is_multiple_of(1000) { Ok(()) } else { write!(out, ".{:03}", milliseconds % 1000) }
        }
        Some(midnight) if midnight.time() == NaiveTime::MIN => write!(out, "{}", midnight.date()),
        Some(moment) => write!(out, "{moment}"),
        None => write!(out, "{days}"),
    }
}

fn not_workbook(cause: impl std::fmt::Display) -> Error {
    let error = Code::BAD_COPY_FILE_FORMAT.error(format!("the file cannot be read as a workbook: {cause}"));
    error.with_hint("Save it as .xlsx, with no password.")
}
