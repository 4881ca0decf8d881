//! Renders orders and predicates as SQL.

use chrono::NaiveDateTime;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Direction, Relation};
use tidemark_core::names::quote;
use tidemark_core::ports::Read;
use tidemark_core::query::{Comparison, Order, Predicate, Term};
use tidemark_core::schema::SourceColumn;
use tidemark_core::{Error, Result};

pub trait Dialect: Sync {
    /// `beside` is the column that it is compared with, unless an expression is.
    fn literal(&self, value: &Value, beside: Option<&SourceColumn>) -> String;

    /// A column as it is compared and sorted.
    fn column(&self, name: &str, _known: Option<&SourceColumn>) -> String {
        quote(name)
    }

    /// An item of ORDER BY for a term that can be NULL, which is the greatest value.
    fn order_with_nulls(&self, term: &str, direction: Direction) -> String {
        format!("{term} {}", if direction == Direction::Asc { "NULLS LAST" } else { "DESC NULLS FIRST" })
    }

    fn row_hash(&self, columns: &[&SourceColumn]) -> String;

    fn no_later_than(&self, term: &str, time: NaiveDateTime) -> String;

    /// A test of whether the row was written by the given transaction or a later one.
    fn written_since(&self, _transaction: u64) -> Result<String> {
        Err(Error::stopped("this database has no transaction ids").remedy("Use `strategy: cursor` or `hash`."))
    }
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

/// Without aliases, ORDER BY would sort by an output of the same name, such as a number cast to text.
fn numbered(outputs: Vec<String>) -> Vec<String> {
    outputs.iter().enumerate().map(|(index, sql)| format!("{sql} AS _tm_output_{index}")).collect()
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
        Ok(format!("{} LIMIT 1 OFFSET {skip}", self.select(numbered(terms), rows, Some(order))?))
    }

    /// `output` gives the expression for the column with an index. The flag, if any, comes last.
    pub fn read(&self, read: &Read, output: impl Fn(usize) -> String) -> Result<String> {
        let mut outputs: Vec<String> = read.columns.iter().copied().map(output).collect();
        if let Some(flag) = &read.flag {
            outputs.push(format!("CASE WHEN {} THEN TRUE ELSE FALSE END", self.sql(flag)?));
        }
        self.select(numbered(outputs), &read.rows, read.order.as_ref())
    }

    pub fn select(&self, outputs: Vec<String>, rows: &Predicate, order: Option<&Order>) -> Result<String> {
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
        match direction {
            _ if self.is_nullable(term) => self.dialect.order_with_nulls(&self.term(term), direction),
            Direction::Asc => self.term(term),
            Direction::Desc => self.term(term) + " DESC",
        }
    }

    pub fn term(&self, term: &Term) -> String {
        match term {
            Term::Column(name) => self.dialect.column(name, self.known(term)),
            Term::Expression(sql) => enclose(sql),
            Term::RowHash(names) => {
                let find = |name: &String| self.columns.iter().find(|column| column.name == *name);
                self.dialect.row_hash(&names.iter().filter_map(find).collect::<Vec<_>>())
            }
        }
    }

    pub fn known(&self, term: &Term) -> Option<&SourceColumn> {
        self.columns.iter().find(|column| matches!(term, Term::Column(name) if *name == column.name))
    }

    fn is_nullable(&self, term: &Term) -> bool {
        !matches!(term, Term::RowHash(_)) && self.known(term).is_none_or(|column| column.nullable)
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
                format!("{} {operator} {}", self.term(term), self.dialect.literal(value, self.known(term)))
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
