//! Functions in `FROM`.

use marginalia_dialect::ast::{self, Expr, FunctionArguments, Ident, SelectItem, SetExpr, TableAlias, TableFactor};
use marginalia_dialect::parse_query;
use marginalia_dialect::tree::{fill, last_name};

/// A function in `FROM` gives one column, which is named as the table is. Any function may stand there.
pub fn function_as_table(table: &TableFactor) -> Option<TableFactor> {
    let (name, items, alias) = match table {
        TableFactor::UNNEST { alias, array_exprs, with_ordinality: true, .. } => {
            let [array] = &array_exprs[..] else { return None };
            ("unnest".to_owned(), vec![fill("unnest($1)", [array]), fill("generate_subscripts($1, 1)", [array])], alias)
        }
        TableFactor::Table { name, alias, args: Some(call), with_ordinality: false, .. } => match &*last_name(name) {
            "unnest" | "pg_get_keywords" => return None,
            "generate_series" => {
                let mut table = table.clone();
                if let TableFactor::Table { name, alias, .. } = &mut table {
                    *name = vec![Ident::new("generate_series")].into();
                    *alias = Some(with_column_names(alias, "generate_series", 1));
                }
                return Some(table);
            }
            own => {
                let Expr::Function(mut function) = fill("f()", []) else { return None };
                let FunctionArguments::List(list) = &mut function.args else { return None };
                (function.name, list.args) = (name.clone(), call.args.clone());
                (own.to_owned(), vec![Expr::Function(function)], alias)
            }
        },
        _ => return None,
    };
    let alias = with_column_names(alias, &name, items.len());
    let mut subquery = parse_query("SELECT 1").ok()?.body;
    let SetExpr::Select(select) = &mut *subquery.body else { return None };
    let item = |(expr, column): (Expr, &ast::TableAliasColumnDef)| SelectItem::ExprWithAlias {
        expr,
        alias: column.name.clone(),
    };
    select.projection = items.into_iter().zip(&alias.columns).map(item).collect();
    Some(TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None })
}

fn with_column_names(alias: &Option<TableAlias>, function: &str, columns: usize) -> TableAlias {
    let unnamed = || TableAlias { explicit: true, name: Ident::new(function), columns: Vec::new(), at: None };
    let mut alias = alias.clone().unwrap_or_else(unnamed);
    let names = [alias.name.clone(), Ident::new("ordinality")].into_iter().take(columns).skip(alias.columns.len());
    alias.columns.extend(names.map(|name| ast::TableAliasColumnDef { name, data_type: None }));
    alias
}
