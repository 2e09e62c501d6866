//! Views, factors, assertions, models, `TRAIN` and `CALIBRATE`.

use marginalia_base::{Code, OptionList, Result};
use marginalia_schema::FactorKind;
use sqlparser::tokenizer::Token;

use crate::parser::{Parser, located};
use crate::{CreateModel, Definition, ObjectKind, TrainingSubject, TrainingTarget};

const DEFAULT_VIEW_TOLERANCE: f64 = 0.01;

impl Parser<'_> {
    pub fn model_definition(&mut self) -> Result<Option<Definition>> {
        if self.eat("TRAIN") {
            return Ok(Some(Definition::Train { subject: self.training_subject()?, options: self.options()? }));
        }
        if self.eat("CALIBRATE") {
            let targets = self.list(Self::training_target)?;
            return Ok(Some(Definition::Calibrate { targets, options: self.options()? }));
        }
        if self.eat("CREATE MODEL") {
            return Ok(Some(Definition::CreateModel(self.model()?)));
        }
        if let Some(kind) =
            [ObjectKind::View, ObjectKind::MaterializedView].into_iter().find(|it| self.eat(&format!("ALTER {it}")))
        {
            let (if_exists, name) = (self.eat("IF EXISTS"), self.table_name()?);
            self.expect("RENAME TO").map_err(|error| error.with_hint("For other changes, use CREATE OR REPLACE."))?;
            return Ok(Some(Definition::RenameView { kind, name, if_exists, to: self.name()? }));
        }
        let start = self.inner.index();
        let or_replace = self.eat("CREATE OR REPLACE");
        if !or_replace && !self.eat("CREATE") {
            return Ok(None);
        }
        Ok(Some(if self.at("VIEW") || self.at("MATERIALIZED") {
            self.view(or_replace)?
        } else if self.at("FACTOR") || self.at("LEARNED") {
            self.factor(or_replace)?
        } else if self.eat("ASSERTION") {
            let name = self.name()?;
            self.expect("CHECK")?;
            let (start, sql) = self.parenthesized(|parser| parser.placed_text(Self::expression))?;
            Definition::CreateFactor { name, or_replace, kind: FactorKind::Assertion, sql, start }
        } else if or_replace {
            return Err(self.expected("VIEW, MATERIALIZED VIEW, FACTOR, LEARNED FACTOR or ASSERTION"));
        } else {
            self.seek(start);
            return Ok(None);
        }))
    }

    fn view(&mut self, or_replace: bool) -> Result<Definition> {
        let is_materialized = self.eat("MATERIALIZED");
        self.expect("VIEW")?;
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.table_name()?);
        if self.at("(") {
            return Err(self.unsupported("a list of a view's columns").with_hint("Name them with AS in its query."));
        }
        let (start, options) = (self.location(), self.options()?);
        let materialized = tolerance(&options, is_materialized).map_err(|error| located(error, start))?;
        self.expect("AS")?;
        let (start, sql) = self.placed_text(Self::query)?;
        self.eat("WITH DATA");
        if self.at("WITH (") {
            return Err(self.expected("the end of the statement").with_hint("A view's options go before AS."));
        }
        Ok(Definition::CreateView { name, or_replace, if_not_exists, materialized, sql, start })
    }

    fn factor(&mut self, or_replace: bool) -> Result<Definition> {
        let learned = self.eat("LEARNED");
        self.expect("FACTOR")?;
        let name = self.name()?;
        let kind = match learned {
            true => FactorKind::Learned { times: self.after("TIMES", Self::name)? },
            false if self.eat("AFTER TRAINING") => FactorKind::AfterTraining,
            false => FactorKind::Given,
        };
        self.expect("AS")?;
        let (start, sql) = self.factor_text()?;
        Ok(Definition::CreateFactor { name, or_replace, kind, sql, start })
    }

    /// The query leaves a pending `GIVEN` untaken, which refuses it.
    pub fn factor_text(&mut self) -> Result<((u64, u64), String)> {
        let given = self.given.take();
        let placed = self.placed_text(Self::query)?;
        self.given = given;
        Ok(placed)
    }

    fn placed_text<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<((u64, u64), String)> {
        let start = self.location();
        Ok(((start.line, start.column), self.text(read)?))
    }

    fn model(&mut self) -> Result<CreateModel> {
        let name = self.name()?;
        self.expect("ON")?;
        let on = self.list(|parser| Ok((parser.table_name()?, parser.parenthesized(Self::name)?)))?;
        self.expect("USING")?;
        Ok(CreateModel { name, on, using: self.name()?, options: self.options()? })
    }

    fn training_subject(&mut self) -> Result<TrainingSubject> {
        if !self.at("MODEL SET") && self.eat("MODEL") {
            return Ok(TrainingSubject::Model(self.name()?));
        }
        Ok(TrainingSubject::Columns(self.list(Self::training_target)?))
    }

    fn training_target(&mut self) -> Result<TrainingTarget> {
        let table = self.table_name()?;
        self.expect("SET")?;
        let mut assignments = Vec::new();
        // A comma starts either another assignment or another table.
        while assignments.is_empty() || (*self.peek(2) == Token::Eq && self.eat(",")) {
            let column = self.name()?;
            self.expect("=")?;
            assignments.push((column, self.expression()?));
        }
        Ok(TrainingTarget { table, assignments, condition: self.after("WHERE", Self::expression)? })
    }
}

/// The one option of a materialized view.
fn tolerance(options: &OptionList, is_materialized: bool) -> Result<Option<f64>> {
    if !is_materialized {
        return options.refuse_unknown("a view that is not materialized", &[]).map(|()| None);
    }
    options.refuse_unknown("a materialized view", &["tolerance"])?;
    match options.number("tolerance", 0.0..=1.0)? {
        Some(0.0 | 1.0) => Err(Code::INVALID_PARAMETER_VALUE.error("tolerance must lie between 0 and 1")),
        given => Ok(given.or(Some(DEFAULT_VIEW_TOLERANCE))),
    }
}
