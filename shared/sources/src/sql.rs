//! Renders orders and predicates as SQL.

use chrono::NaiveDateTime;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Direction, Relation};
use tidemark_core::ports::Read;
use tidemark_core::query::{Comparison, Order, Predicate, Term};
use tidemark_core::schema::SourceColumn;
use tidemark_core::{Error, Result};

pub trait Dialect {
    fn literal(&self, value: &Value) -> String;

    fn row_hash(&self, quoted_columns: &[String]) -> String;

    fn no_later_than(&self, term: &str, time: NaiveDateTime) -> String;

    /// A test of whether the row was written by the given transaction or a later one.
    fn written_since(&self, _transaction: u64) -> Result<String> {
        Err(Error::stopped("this database has no transaction ids").remedy("Use `strategy: cursor` or `hash`."))
    }
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// SQL from the definition, made safe to splice: the line break ends a trailing comment.
pub fn enclose(sql: &str) -> String {
    format!("({sql}\n)")
}

pub fn from_clause(relation: &Relation, quoted_name: &str) -> String {
    match relation {
        Relation::Named(_) => quoted_name.to_owned(),
        Relation::Query(query) => format!("{} AS _tm_query", enclose(query)),
    }
}

pub struct Statements<'a> {
    pub dialect: &'a dyn Dialect,
    pub from: &'a str,
    pub filter: Option<&'a str>,
    pub columns: &'a [SourceColumn],
}

/// Constants are folded away, since a leftover `OR FALSE` can hide an index from a planner.
enum Condition {
    Always(bool),
    Sql(String),
}

impl Statements<'_> {
    pub fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<String> {
        let terms = order.terms.iter().map(|term| self.term(term)).collect();
        Ok(format!("{} LIMIT 1 OFFSET {skip}", self.select(terms, rows, Some(order))?))
    }

    /// `output` gives the expression for the column with an index. The flag, if any, comes last.
    pub fn read(&self, read: &Read, output: impl Fn(usize) -> String) -> Result<String> {
        let mut outputs: Vec<String> = read.columns.iter().copied().map(output).collect();
        if let Some(flag) = &read.flag {
            outputs.push(format!("({}) IS TRUE", self.sql(flag)?));
        }
        self.select(outputs, &read.rows, read.order.as_ref())
    }

    fn select(&self, outputs: Vec<String>, rows: &Predicate, order: Option<&Order>) -> Result<String> {
        // Without aliases, ORDER BY would sort by an output of the same name, such as a number cast to text.
        let outputs: Vec<String> =
            outputs.iter().enumerate().map(|(i, sql)| format!("{sql} AS _tm_output_{i}")).collect();
        let mut sql = format!("SELECT {} FROM {} WHERE {}", outputs.join(", "), self.from, self.sql(rows)?);
        if let Some(filter) = self.filter {
            sql += &format!(" AND {}", enclose(filter));
        }
        if let Some(order) = order {
            let terms: Vec<String> = order.terms.iter().map(|term| self.ordered(term, order.direction)).collect();
            sql += &format!(" ORDER BY {}", terms.join(", "));
        }
        Ok(sql)
    }

    fn ordered(&self, term: &Term, direction: Direction) -> String {
        let suffix = match (direction, self.is_nullable(term)) {
            (Direction::Asc, false) => "",
            (Direction::Asc, true) => " NULLS LAST",
            (Direction::Desc, false) => " DESC",
            (Direction::Desc, true) => " DESC NULLS FIRST",
        };
        self.term(term) + suffix
    }

    pub fn term(&self, term: &Term) -> String {
        match term {
            Term::Column(name) => quote(name),
            Term::Expression(sql) => enclose(sql),
            Term::RowHash(names) => self.dialect.row_hash(&names.iter().map(|name| quote(name)).collect::<Vec<_>>()),
        }
    }

    fn is_nullable(&self, term: &Term) -> bool {
        match term {
            Term::Column(name) => self.columns.iter().all(|column| column.name != *name || column.nullable),
            Term::Expression(_) => true,
            Term::RowHash(_) => false,
        }
    }

    fn sql(&self, predicate: &Predicate) -> Result<String> {
        Ok(match self.condition(predicate)? {
            Condition::Always(true) => "1 = 1".to_owned(),
            Condition::Always(false) => "1 = 0".to_owned(),
            Condition::Sql(sql) => sql,
        })
    }

    fn condition(&self, predicate: &Predicate) -> Result<Condition> {
        Ok(Condition::Sql(match predicate {
            Predicate::All(parts) => return self.join(parts, " AND ", true),
            Predicate::Any(parts) => return self.join(parts, " OR ", false),
            Predicate::IsNull(term) if !self.is_nullable(term) => return Ok(Condition::Always(false)),
            Predicate::NotNull(term) if !self.is_nullable(term) => return Ok(Condition::Always(true)),
            Predicate::IsNull(term) => format!("{} IS NULL", self.term(term)),
            Predicate::NotNull(term) => format!("{} IS NOT NULL", self.term(term)),
            Predicate::Compare(term, comparison, value) => {
                let operator = match comparison {
                    Comparison::Less => "<",
                    Comparison::LessOrEqual => "<=",
                    Comparison::Equal => "=",
                    Comparison::GreaterOrEqual => ">=",
                    Comparison::Greater => ">",
                };
                format!("{} {operator} {}", self.term(term), self.dialect.literal(value))
            }
            Predicate::NoLaterThan(term, time) => self.dialect.no_later_than(&self.term(term), *time),
            Predicate::WrittenSince(transaction) => self.dialect.written_since(*transaction)?,
            Predicate::WrittenBefore(transaction) => format!("NOT ({})", self.dialect.written_since(*transaction)?),
        }))
    }

    /// `neutral` is the constant that leaves the result as it is.
    fn join(&self, parts: &[Predicate], operator: &str, neutral: bool) -> Result<Condition> {
        let mut rendered = Vec::new();
        for part in parts {
            match self.condition(part)? {
                Condition::Always(constant) if constant == neutral => {}
                decisive @ Condition::Always(_) => return Ok(decisive),
                Condition::Sql(sql) => rendered.push(sql),
            }
        }
        Ok(match rendered.len() {
            0 => Condition::Always(neutral),
            1 => Condition::Sql(rendered.remove(0)),
            _ => Condition::Sql(format!("({})", rendered.join(operator))),
        })
    }
}
