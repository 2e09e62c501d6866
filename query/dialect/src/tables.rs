//! `CREATE TABLE`, `ALTER TABLE`, `CREATE INDEX` and `TRUNCATE`.

use arrow_schema::DataType;
use marginalia_base::{Code, Result};
use marginalia_schema::{Catalog, Column, ColumnKind, FactorKind, Identity, KeyKind};

use crate::parser::{Parser, located};
use crate::{ColumnDefinition, Definition, Domain, KeyDefinition, Like, TableChange, TableContents, Value};

impl Parser<'_> {
    pub fn table_definition(&mut self) -> Result<Option<Definition>> {
        const TEMPORARY: [&str; 4] = ["TEMP", "TEMPORARY", "LOCAL TEMPORARY", "GLOBAL TEMPORARY"];
        // UNLOGGED permits the loss of rows in a crash, and does not ask for it.
        Ok(Some(if self.eat("CREATE TABLE") || self.eat("CREATE UNLOGGED TABLE") {
            self.create_table(false)?
        } else if TEMPORARY.iter().any(|words| self.eat(&format!("CREATE {words} TABLE"))) {
            self.create_table(true)?
        } else if self.eat("ALTER TABLE") {
            let if_exists = self.eat("IF EXISTS");
            self.eat("ONLY");
            let name = self.table_name()?;
            match self.along(&name)? {
                Some(along) => along,
                None => Definition::AlterTable { if_exists, name, changes: self.list(Self::table_change)? },
            }
        } else if self.eat("CREATE INDEX") {
            self.index(KeyKind::Index)?
        } else if self.eat("CREATE UNIQUE INDEX") {
            self.index(KeyKind::Unique)?
        } else if self.eat("TRUNCATE TABLE") || self.eat("TRUNCATE") {
            let tables = self.list(Self::table_name)?;
            let restart_identity = !self.eat("CONTINUE IDENTITY") && self.eat("RESTART IDENTITY");
            // With no foreign keys, there is nothing to cascade to.
            self.cascade();
            Definition::Truncate { tables, restart_identity }
        } else {
            return Ok(None);
        }))
    }

    /// `ALTER column CLUSTER ALONG (query)`, which is kept as an assertion.
    fn along(&mut self, table: &str) -> Result<Option<Definition>> {
        let before = self.inner.index();
        let column = (self.eat("ALTER COLUMN") || self.eat("ALTER")).then(|| self.name()).transpose()?;
        let Some(column) = column.filter(|_| self.eat("CLUSTER ALONG")) else {
            self.seek(before);
            return Ok(None);
        };
        let (start, sql) = self.parenthesized(Self::factor_text)?;
        let (name, kind) = (Catalog::along_name(table, &column), FactorKind::Along { table: table.into(), column });
        Ok(Some(Definition::CreateFactor { name, or_replace: true, kind, sql, start }))
    }

    fn index(&mut self, kind: KeyKind) -> Result<Definition> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = (!self.at("ON")).then(|| self.name()).transpose()?;
        self.expect("ON")?;
        let table = self.table_name()?;
        self.eat("USING btree");
        Ok(Definition::CreateIndex { table, if_not_exists, key: KeyDefinition { name, kind, columns: self.names()? } })
    }

    fn create_table(&mut self, temporary: bool) -> Result<Definition> {
        let (if_not_exists, mut name) = (self.eat("IF NOT EXISTS"), self.table_name()?);
        if temporary && !Catalog::is_temporary(&name) {
            name = Catalog::temporary_table(&name);
        }
        let start = self.inner.index();
        let names = self.names().ok().filter(|_| self.at("AS") || self.at("ON COMMIT")).unwrap_or_default();
        if names.is_empty() {
            self.seek(start);
        }
        let declared = (names.is_empty() && self.at("(")).then(|| self.declared_contents()).transpose()?;
        // There are no pages to leave room in.
        self.options()?.refuse_unknown("a table", &["fillfactor"])?;
        let until_commit = Catalog::is_temporary(&name) && self.until_commit()?;
        let contents = match declared {
            Some(declared) => declared,
            None => {
                let query = self.after("AS", Self::query)?.ok_or_else(|| self.expected("( or AS"))?;
                TableContents::Query { names, query, with_data: self.eat("WITH DATA") || !self.eat("WITH NO DATA") }
            }
        };
        Ok(Definition::CreateTable { name, if_not_exists, contents, until_commit })
    }

    fn until_commit(&mut self) -> Result<bool> {
        if self.at("ON COMMIT DELETE ROWS") {
            return Err(self.unsupported("ON COMMIT DELETE ROWS").with_hint("Use ON COMMIT DROP, or TRUNCATE."));
        }
        Ok(!self.eat("ON COMMIT PRESERVE ROWS") && self.eat("ON COMMIT DROP"))
    }

    fn like(&mut self, position: usize) -> Result<Like> {
        // No table has any of these.
        const ABSENT: [&str; 6] = ["COMMENTS", "COMPRESSION", "CONSTRAINTS", "GENERATED", "STATISTICS", "STORAGE"];
        let mut like = Like { table: self.table_name()?, position, ..Like::default() };
        while let Some(word) = ["INCLUDING", "EXCLUDING"].into_iter().find(|word| self.eat(word)) {
            let included = word == "INCLUDING";
            if self.eat("ALL") {
                (like.defaults, like.identity, like.indexes) = (included, included, included);
            } else if self.eat("DEFAULTS") {
                like.defaults = included;
            } else if self.eat("IDENTITY") {
                like.identity = included;
            } else if self.eat("INDEXES") {
                like.indexes = included;
            } else if !ABSENT.iter().any(|word| self.eat(word)) {
                return Err(self.expected("ALL, DEFAULTS, IDENTITY or INDEXES"));
            }
        }
        Ok(like)
    }

    fn declared_contents(&mut self) -> Result<TableContents> {
        let (mut columns, mut keys, mut like) = (Vec::new(), Vec::new(), Vec::new());
        self.parenthesized(|parser| {
            parser.list(|parser| {
                if parser.eat("LIKE") {
                    return parser.like(columns.len()).map(|source| like.push(source));
                }
                match parser.table_key()? {
                    Some(key) => keys.push(key),
                    None => columns.push(parser.column_definition()?),
                }
                Ok(())
            })
        })?;
        Ok(TableContents::Declared { columns, keys, like })
    }

    fn table_key(&mut self) -> Result<Option<KeyDefinition>> {
        let name = self.after("CONSTRAINT", Self::name)?;
        match self.key_kind()? {
            Some(kind) => Ok(Some(KeyDefinition { name, kind, columns: self.names()? })),
            None if name.is_some() => Err(self.expected("PRIMARY KEY or UNIQUE")),
            None => Ok(None),
        }
    }

    fn key_kind(&mut self) -> Result<Option<KeyKind>> {
        const INSTEAD: &str = "State the rule as CREATE ASSERTION name CHECK (NOT EXISTS (SELECT ...)).";
        let refused = ["CHECK", "FOREIGN KEY", "REFERENCES", "EXCLUDE USING"].into_iter().find(|it| self.at(it));
        if let Some(constraint) = refused {
            return Err(self.unsupported(&format!("{constraint} in a table's definition")).with_hint(INSTEAD));
        }
        Ok(if self.eat("PRIMARY KEY") { Some(KeyKind::Primary) } else { self.eat("UNIQUE").then_some(KeyKind::Unique) })
    }

    fn column_definition(&mut self) -> Result<ColumnDefinition> {
        let (start, name) = (self.location(), self.name()?);
        let mut definition = ColumnDefinition { column: self.typed_column(name)?, domain: None, keys: Vec::new() };
        let ColumnDefinition { column, domain, keys } = &mut definition;
        let mut declared_null = false;
        loop {
            let name = self.after("CONSTRAINT", Self::name)?;
            if let Some(kind) = self.key_kind()? {
                keys.push(KeyDefinition { name, kind, columns: vec![column.name.clone()] });
            } else if self.eat("COLLATE") {
                let refusal = self.unsupported("a collation other than \"C\"").with_hint("Text sorts by its bytes.");
                if !["C", "POSIX", "default", "ucs_basic"].contains(&&*self.name()?) {
                    return Err(refusal);
                }
            } else if self.eat("NOT NULL") {
                column.nullable = false;
            } else if self.eat("NULL") {
                declared_null = true;
            } else if column.default.is_none() && self.eat("DEFAULT") {
                column.default = Some(self.default()?);
            } else if column.identity.is_none() && self.eat("GENERATED") {
                (column.identity, column.nullable) = (Some(self.identity()?), false);
            } else if domain.is_none() && self.eat("UNCERTAIN CLUSTER") {
                column.kind = ColumnKind::Clusters;
            } else if domain.is_none() && !column.is_cluster() && self.eat("UNCERTAIN") {
                *domain = Some(self.domain(column)?);
            } else if name.is_some() {
                return Err(self.expected("a constraint"));
            } else {
                break;
            }
        }
        let fault = match column.identity {
            Some(_) if !column.data_type.is_integer() => "is an identity, so it must be an integer",
            Some(_) if column.default.is_some() => "has both a default and an identity",
            _ if declared_null && !column.nullable => "is declared both NULL and NOT NULL",
            _ => return Ok(definition),
        };
        Err(located(Code::INVALID_TABLE_DEFINITION.error(format!("column \"{}\" {fault}", column.name)), start))
    }

    /// As in PostgreSQL, it stops short of `NOT`, which starts the next constraint.
    fn default(&mut self) -> Result<String> {
        const ABOVE_IS_AND_NOT: u8 = 60;
        self.text(|parser| parser.tree(|it| it.parse_subexpr(ABOVE_IS_AND_NOT)))
    }

    fn identity(&mut self) -> Result<Identity> {
        let always = self.eat("ALWAYS");
        if !always {
            self.expect("BY DEFAULT")?;
        }
        if self.at("AS (") {
            return Err(self.unsupported("a generated column").with_hint("Compute it in a view."));
        }
        self.expect("AS IDENTITY")?;
        let (mut start, mut step) = (None, 1);
        if self.eat("(") {
            while !self.eat(")") {
                if self.eat("START WITH") || self.eat("START") {
                    start = Some(self.integer(|_| true)?);
                } else if self.eat("INCREMENT BY") || self.eat("INCREMENT") {
                    step = self.integer(|step| step != 0)?;
                } else {
                    return Err(self.expected("START WITH or INCREMENT BY"));
                }
            }
        }
        let start = start.unwrap_or(step.signum());
        Ok(Identity { always, start, step, next: start })
    }

    fn integer(&mut self, allowed: fn(i64) -> bool) -> Result<i64> {
        let fault = self.expected("another integer");
        self.setting()?.parse().ok().filter(|&integer| allowed(integer)).ok_or(fault)
    }

    fn domain(&mut self, column: &Column) -> Result<Domain> {
        if self.at("(") && self.at_query() {
            Ok(Domain::Query(self.parenthesized(Self::query)?))
        } else if self.at("(") {
            Ok(Domain::Values(self.values()?))
        } else if column.data_type == DataType::Boolean {
            Ok(Domain::Values(vec![Value::Boolean(false), Value::Boolean(true)]))
        } else {
            Err(self
                .expected("the column's values")
                .with_hint("Write UNCERTAIN ('a', 'b'), or UNCERTAIN (SELECT ...)."))
        }
    }

    fn table_change(&mut self) -> Result<TableChange> {
        if self.eat("ADD") {
            if let Some(key) = self.table_key()? {
                return Ok(TableChange::AddKey(key));
            }
            self.eat("COLUMN");
            let if_not_exists = self.eat("IF NOT EXISTS");
            Ok(TableChange::AddColumn { if_not_exists, definition: self.column_definition()? })
        } else if self.eat("DROP CONSTRAINT") {
            let change = TableChange::DropKey { if_exists: self.eat("IF EXISTS"), name: self.name()? };
            self.cascade();
            Ok(change)
        } else if self.eat("DROP COLUMN") || self.eat("DROP") {
            Ok(TableChange::DropColumn {
                if_exists: self.eat("IF EXISTS"),
                name: self.name()?,
                cascade: self.cascade(),
            })
        } else if self.eat("RENAME TO") {
            Ok(TableChange::Rename { to: self.name()? })
        } else if self.eat("RENAME COLUMN") || self.eat("RENAME") {
            let name = self.name()?;
            self.expect("TO")?;
            Ok(TableChange::RenameColumn { name, to: self.name()? })
        } else if self.eat("ALTER COLUMN") || self.eat("ALTER") {
            self.column_change()
        } else {
            Err(self.expected("ADD, DROP, RENAME or ALTER"))
        }
    }

    fn column_change(&mut self) -> Result<TableChange> {
        let name = self.name()?;
        if self.eat("SET DEFAULT") {
            Ok(TableChange::SetDefault { name, default: Some(self.text(Self::expression)?) })
        } else if self.eat("DROP DEFAULT") {
            Ok(TableChange::SetDefault { name, default: None })
        } else if self.eat("SET NOT NULL") {
            Ok(TableChange::SetNullable { name, nullable: false })
        } else if self.eat("DROP NOT NULL") {
            Ok(TableChange::SetNullable { name, nullable: true })
        } else if self.eat("TYPE") || self.eat("SET DATA TYPE") {
            let (serial, to) = (self.unsupported("changing a column to serial"), self.typed_column(name)?);
            if to.identity.is_some() {
                return Err(serial);
            }
            Ok(TableChange::SetType { to, using: self.after("USING", Self::expression)?.map(Box::new) })
        } else if self.at("CLUSTER") {
            Err(self.unsupported("CLUSTER beside other changes, or without ALONG,"))
        } else {
            Err(self.expected("TYPE, SET or DROP DEFAULT, or SET or DROP NOT NULL"))
        }
    }
}
