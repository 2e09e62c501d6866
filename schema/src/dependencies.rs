//! What an answer can depend on: the objects that it names, and the factors and calibrations that bear on their
//! uncertain columns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::{Catalog, FactorKind};

pub struct Dependencies<'a> {
    catalog: &'a Catalog,
    /// For a table or a view, the plain views and the factors that name it.
    readers: HashMap<&'a str, Vec<Object<'a>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Object<'a> {
    Relation(&'a str),
    Factor(&'a str),
}

impl<'a> Dependencies<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let mut dependencies = Dependencies { catalog, readers: HashMap::new() };
        let views = catalog.views.iter().filter(|(_, view)| view.materialized.is_none());
        let views = views.map(|(name, _)| Object::Relation(name));
        for reader in views.chain(catalog.factors.keys().map(|name| Object::Factor(name))) {
            for name in dependencies.named_by(reader) {
                dependencies.readers.entry(name).or_default().push(reader);
            }
        }
        dependencies
    }

    /// The least catalog in which these tables and views are what they are in the whole.
    pub fn of(&self, relations: impl IntoIterator<Item = &'a str>) -> Catalog {
        self.closure(relations.into_iter().map(Object::Relation).collect())
    }

    /// Catalogs that hold, between them, every uncertain table and every factor that a change since `older` bears on.
    pub fn changed_since(&self, older: &Catalog) -> Vec<Catalog> {
        let Catalog { tables, views, factors, .. } = self.catalog;
        let mut changed: Vec<Object> = differing(factors, &older.factors).map(Object::Factor).collect();
        for name in differing(tables, &older.tables).chain(differing(views, &older.views)) {
            changed.extend(self.is_uncertain(name).then_some(Object::Relation(name)));
            changed.extend(self.factors_reading(name));
        }
        let mut catalogs: Vec<Catalog> = Vec::new();
        for object in changed {
            let holds = |catalog: &Catalog| match object {
                Object::Relation(name) => catalog.tables.contains_key(name),
                Object::Factor(name) => catalog.factors.contains_key(name),
            };
            if !catalogs.iter().any(holds) {
                catalogs.push(self.closure(vec![object]));
            }
        }
        catalogs
    }

    fn closure(&self, mut open: Vec<Object<'a>>) -> Catalog {
        let Catalog { tables, views, factors, models } = self.catalog;
        let (mut closed, mut seen) = (Catalog { models: models.clone(), ..Catalog::default() }, BTreeSet::new());
        while let Some(object) = open.pop() {
            if !seen.insert(object) {
                continue;
            }
            open.extend(self.named_by(object).into_iter().map(Object::Relation));
            match object {
                Object::Factor(name) => closed.factors.extend(entry(factors, name)),
                Object::Relation(name) => {
                    closed.tables.extend(entry(tables, name));
                    closed.views.extend(entry(views, name));
                    if self.is_uncertain(name) {
                        open.extend(self.factors_reading(name));
                        let table = &tables[name];
                        let read = (0..table.columns.len()).flat_map(|at| self.catalog.calibration_reads(table, at));
                        open.extend(read.map(|table| Object::Relation(&table.name)));
                    }
                }
            }
        }
        closed
    }

    fn named_by(&self, object: Object) -> Vec<&'a str> {
        let Catalog { tables, views, factors, .. } = self.catalog;
        match object {
            Object::Relation(name) => views.get(name).iter().flat_map(|view| &view.reads).map(String::as_str).collect(),
            Object::Factor(name) => {
                let own_table = match &factors[name].kind {
                    FactorKind::Learned { .. } => tables.get(&Catalog::weights_table(name)).map(|table| &table.name),
                    FactorKind::Along { table, .. } => Some(table),
                    FactorKind::Given | FactorKind::AfterTraining | FactorKind::Assertion => None,
                };
                factors[name].reads.iter().chain(own_table).map(String::as_str).collect()
            }
        }
    }

    /// Directly or through views.
    fn factors_reading(&self, relation: &str) -> impl Iterator<Item = Object<'a>> {
        let (mut open, mut found) = (vec![relation], BTreeSet::new());
        while let Some(name) = open.pop() {
            for &reader in self.readers.get(name).into_iter().flatten() {
                if found.insert(reader)
                    && let Object::Relation(view) = reader
                {
                    open.push(view);
                }
            }
        }
        found.into_iter().filter(|reader| matches!(reader, Object::Factor(_)))
    }

    fn is_uncertain(&self, name: &str) -> bool {
        self.catalog.tables.get(name).is_some_and(|table| table.is_uncertain())
    }
}

impl Catalog {
    /// Whether both have the very same tables, views and factors.
    pub fn is_same(&self, other: &Catalog) -> bool {
        fn same<T>(own: &BTreeMap<String, Arc<T>>, others: &BTreeMap<String, Arc<T>>) -> bool {
            own.len() == others.len() && differing(own, others).next().is_none()
        }
        // A column that a model is on has a calibration for that reason alone.
        fn modelled(catalog: &Catalog) -> impl Iterator<Item = &(String, String)> {
            catalog.models.values().map(|model| &model.on).filter(|(table, _)| catalog.tables.contains_key(table))
        }
        same(&self.tables, &other.tables)
            && same(&self.views, &other.views)
            && same(&self.factors, &other.factors)
            && modelled(self).eq(modelled(other))
    }

    /// The objects of both. `None` if they have different versions of one.
    pub fn united(mut self, other: &Catalog) -> Option<Catalog> {
        fn add<T>(own: &mut BTreeMap<String, Arc<T>>, others: &BTreeMap<String, Arc<T>>) -> bool {
            others.iter().all(|(name, other)| Arc::ptr_eq(own.entry(name.clone()).or_insert(other.clone()), other))
        }
        self.models.extend(other.models.clone());
        let agree = add(&mut self.tables, &other.tables)
            && add(&mut self.views, &other.views)
            && add(&mut self.factors, &other.factors);
        agree.then_some(self)
    }
}

fn entry<T>(objects: &BTreeMap<String, Arc<T>>, name: &str) -> Option<(String, Arc<T>)> {
    Some((name.to_owned(), objects.get(name)?.clone()))
}

/// The names of the objects that are new, or have been replaced.
fn differing<'a, T>(
    objects: &'a BTreeMap<String, Arc<T>>,
    older: &BTreeMap<String, Arc<T>>,
) -> impl Iterator<Item = &'a str> {
    let is_kept = |name, object| older.get(name).is_some_and(|old| Arc::ptr_eq(old, object));
    objects.iter().filter(move |&(name, object)| !is_kept(name, object)).map(|(name, _)| name.as_str())
}
