//! Which objects read which, and whether they still work after a change to what they read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{ObjectKind, parse_expression, parse_query};
use marginalia_inference::{Description, Snapshot};
use marginalia_schema::{Catalog, Derivation, FactorKind, View};

use super::{drop, rebinding};
use crate::execution::Execution;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Object {
    pub kind: ObjectKind,
    pub name: String,
}

impl Object {
    pub fn is_factor(&self) -> bool {
        matches!(self.kind, ObjectKind::Factor | ObjectKind::Assertion)
    }

    /// The name under which a query reads it.
    fn relation(&self) -> String {
        if self.is_factor() { Catalog::weights_table(&self.name) } else { self.name.clone() }
    }

    fn describe(&self, snapshot: &Arc<Snapshot>) -> Result<Description> {
        match self.is_factor() {
            true => snapshot.describe_factor(&snapshot.catalog().factors[&self.name]),
            false => snapshot.describe(&parse_query(&snapshot.catalog().views[&self.name].sql)?, &[]),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} \"{}\"", self.kind, self.name)
    }
}

pub fn factor_kind(kind: &FactorKind) -> ObjectKind {
    match kind {
        FactorKind::Assertion | FactorKind::Along { .. } => ObjectKind::Assertion,
        FactorKind::Given | FactorKind::AfterTraining | FactorKind::Learned { .. } => ObjectKind::Factor,
    }
}

pub fn view_kind(view: &View) -> ObjectKind {
    if view.materialized.is_some() { ObjectKind::MaterializedView } else { ObjectKind::View }
}

/// Whatever reads these objects, directly or not, nearest first.
pub fn of(catalog: &Catalog, objects: &[Object]) -> Vec<Object> {
    let views = catalog.views.iter().map(|(name, view)| (view_kind(view), name, &view.reads));
    let factors = catalog.factors.iter().map(|(name, factor)| (factor_kind(&factor.kind), name, &factor.reads));
    let (mut found, mut next) = (objects.to_vec(), 0);
    let mut seen: BTreeSet<Object> = objects.iter().cloned().collect();
    while let Some(relation) = found.get(next).map(Object::relation) {
        let readers = views.clone().chain(factors.clone()).filter(|(.., reads)| reads.contains(&relation));
        let readers = readers.map(|(kind, name, _)| Object { kind, name: name.clone() });
        found.extend(readers.filter(|reader| seen.insert(reader.clone())));
        next += 1;
    }
    found.split_off(objects.len())
}

/// What cannot stay without these objects: the parts of the models that go, and whatever else depends on any of it.
pub fn fall_with(catalog: &Catalog, doomed: &[Object]) -> (Vec<Object>, Vec<Object>) {
    let object = |kind, name: &String| Object { kind, name: name.clone() };
    let (mut all, mut parts) = (doomed.to_vec(), Vec::new());
    loop {
        let count = all.len();
        for (name, model) in &catalog.models {
            let factors = model.factors.iter().map(|name| object(factor_kind(&catalog.factors[name].kind), name));
            let tables = model.tables().map(|name| object(ObjectKind::Table, name));
            let models = model.models.iter().map(|name| object(ObjectKind::Model, name));
            let views = model.views.iter().map(|name| object(ObjectKind::View, name));
            let own: Vec<Object> = factors.chain(tables).chain(models).chain(views).collect();
            let sources = model.derived.values().flat_map(Derivation::reads).chain([&model.on.0]);
            let mut needed = sources.map(|name| object(ObjectKind::Table, name)).chain(own.clone());
            let model = object(ObjectKind::Model, name);
            if all.contains(&model) || needed.any(|needed| all.contains(&needed)) {
                parts.extend(own.clone());
                all = all.into_iter().chain([model]).chain(own).unique().collect();
            }
        }
        let relations: Vec<Object> = all.iter().filter(|object| object.kind != ObjectKind::Model).cloned().collect();
        all.extend(of(catalog, &relations));
        if all.len() == count {
            return all.into_iter().skip(doomed.len()).partition(|object| parts.contains(object));
        }
    }
}

/// Plans again whatever reads a table or view that changed. What no longer works, or no longer gives its columns,
/// refuses the change, or is dropped under `cascade`.
pub fn revalidate(execution: &Execution, catalog: &mut Catalog, changed: &str, cascade: bool) -> Result<()> {
    let readers = of(catalog, &[Object { kind: ObjectKind::Table, name: changed.to_owned() }]);
    if readers.is_empty() {
        return Ok(());
    }
    let (after, mut broken) = (execution.snapshot.with_catalog(catalog.clone()), Vec::new());
    for reader in readers {
        execution.control.check()?;
        match still_reads(&reader, changed, &execution.snapshot, &after) {
            Ok(reads) if reader.is_factor() => {
                Arc::make_mut(catalog.factors.get_mut(&reader.name).expect("found")).reads = reads
            }
            Ok(reads) => Arc::make_mut(catalog.views.get_mut(&reader.name).expect("found")).reads = reads,
            Err(_) if cascade => broken.push(reader),
            Err(cause) => {
                let message = format!("cannot change \"{changed}\" so, because {reader} depends on it: {cause}");
                let hint = "Drop what depends on it first. DROP COLUMN takes CASCADE.";
                return Err(Code::DEPENDENT_OBJECTS_STILL_EXIST.error(message).with_hint(hint));
            }
        }
    }
    broken.iter().for_each(|reader| execution.control.notice(format!("drop cascades to {reader}")));
    drop::objects(execution, catalog, broken, true)
}

fn still_reads(
    reader: &Object,
    changed: &str,
    before: &Arc<Snapshot>,
    after: &Arc<Snapshot>,
) -> Result<BTreeSet<String>> {
    let (old, new) = (reader.describe(before)?, reader.describe(after)?);
    let (old_fields, new_fields) = (old.schema.fields(), new.schema.fields());
    let stays =
        |old: &Field| new_fields.iter().any(|new| new.name() == old.name() && new.data_type() == old.data_type());
    // A learned factor's weights have its columns, whereas a view of `*` may gain some.
    if !old_fields.iter().all(|field| stays(field)) || (reader.is_factor() && old_fields.len() != new_fields.len()) {
        return Err(Code::INVALID_OBJECT_DEFINITION.error("its columns would change"));
    }
    if let (Some(old), Some(new)) = (before.catalog().tables.get(changed), after.catalog().tables.get(changed)) {
        let Catalog { views, factors, .. } = after.catalog();
        let sql = if reader.is_factor() { &factors[&reader.name].sql } else { &views[&reader.name].sql };
        if reader.is_factor() && factors[&reader.name].kind == FactorKind::Assertion {
            rebinding::check(&parse_expression(sql)?, old, new)?;
        } else {
            let query = parse_query(sql)?;
            rebinding::check(&query.body, old, new).and(rebinding::check(&query.given, old, new))?;
        }
    }
    Ok(new.reads)
}
