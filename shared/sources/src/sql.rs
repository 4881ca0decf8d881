//! Renders orders and predicates as SQL.

use std::collections::HashSet;

use chrono::NaiveDateTime;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Branch, Direction, Relation, Table};
use tidemark_core::names::quote;
use tidemark_core::ports::Read;
use tidemark_core::query::{Comparison, Order, Predicate, Term};
use tidemark_core::schema::SourceColumn;
use tidemark_core::{Error, Result};

const NEVER: &str = "1 = 0";
const FLAG: &str = "_tm_flag";

pub trait Dialect: Sync {
    /// `beside` is the column that it is compared with, unless an expression is.
    fn literal(&self, value: &Value, beside: Option<&SourceColumn>) -> String;

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    /// A member's name in a union, which sorts by its bytes.
    fn member_name(&self, name: &str) -> String {
        self.literal(&Value::Text(name.to_owned()), None)
    }

    /// In a union, what stands for a column that a member lacks. `from` is a member that has it.
    fn null_like(&self, column: &str, from: &str) -> String {
        // A bare NULL would be taken for text, or would cost the column its precision.
        format!("(SELECT {column} FROM {from} WHERE 1 = 0)")
    }

    /// The type in which columns of several types meet, if the database does not find one itself.
    fn text_type(&self) -> Option<&'static str> {
        None
    }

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
        Relation::Union(union) => union_of(union.branches.iter().map(|branch| branch.select.clone()).collect()),
    }
}

fn union_of(selects: Vec<String>) -> String {
    format!("{} AS _tm_query", enclose(&selects.join("\nUNION ALL ")))
}

/// Without aliases, ORDER BY would sort by an output of the same name, such as a number cast to text.
fn numbered(outputs: Vec<String>) -> Vec<String> {
    outputs.iter().enumerate().map(|(index, sql)| format!("{sql} AS _tm_output_{index}")).collect()
}

#[derive(Clone, Copy)]
pub struct Statements<'a> {
    pub dialect: &'a dyn Dialect,
    pub from: &'a str,
    pub filter: Option<&'a str>,
    pub relation: &'a Relation,
    pub columns: &'a [SourceColumn],
}

/// Constants are folded away, since a leftover `OR FALSE` can hide an index from a planner.
enum Condition {
    Always(bool),
    Sql(String),
}

impl<'a> Statements<'a> {
    pub fn new(dialect: &'a dyn Dialect, table: &'a Table, from: &'a str, columns: &'a [SourceColumn]) -> Self {
        Self { dialect, from, filter: table.filter.as_deref(), relation: &table.relation, columns }
    }

    pub fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<String> {
        let terms = order.terms.iter().map(|term| self.term(term)).collect();
        Ok(format!("{} LIMIT 1 OFFSET {skip}", self.select(numbered(terms), rows, Some(order))?))
    }

    /// `output` gives the expression for the column with an index. The flag, if any, comes last.
    pub fn read(&self, read: &Read, output: impl Fn(usize) -> String) -> Result<String> {
        let mut outputs: Vec<String> = read.columns.iter().copied().map(output).collect();
        if let Some(flag) = &read.flag {
            outputs.push(if self.branches().is_empty() { self.flag(flag)? } else { FLAG.to_owned() });
        }
        let sql = self.select_with(numbered(outputs), &read.rows, read.flag.as_ref(), read.order.as_ref())?;
        Ok(sql + &read.limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default())
    }

    fn flag(&self, flag: &Predicate) -> Result<String> {
        Ok(format!("CASE WHEN {} THEN TRUE ELSE FALSE END", self.sql(flag)?))
    }

    fn branches(&self) -> &[Branch] {
        match self.relation {
            Relation::Union(union) => &union.branches,
            Relation::Named(_) | Relation::Query(_) => &[],
        }
    }

    /// Each member is asked only what concerns it, so that its indexes serve and the statement grows with the members alone.
    fn union(&self, rows: &Predicate, flag: Option<&Predicate>) -> Result<String> {
        let mut shapes = HashSet::new();
        let mut selects = Vec::new();
        for Branch { member, select, columns } in self.branches() {
            let own = Statements { columns, ..*self };
            let condition = own.sql(&rows.of_member(member))?;
            // One member of each shape stays even if it has no row, so that the outputs keep their types.
            let is_first_of_shape =
                shapes.insert(columns.iter().map(|it| (&it.name, &it.source_type)).collect::<Vec<_>>());
            if is_first_of_shape || condition != NEVER {
                let flag = flag.map(|flag| own.flag(&flag.of_member(member))).transpose()?;
                let flag = flag.map(|flag| format!(", {flag} AS {FLAG}")).unwrap_or_default();
                selects.push(format!(
                    "SELECT _tm_member.*{flag} FROM {} AS _tm_member WHERE {condition}",
                    enclose(select)
                ));
            }
        }
        Ok(union_of(selects))
    }

    pub fn select(&self, outputs: Vec<String>, rows: &Predicate, order: Option<&Order>) -> Result<String> {
        self.select_with(outputs, rows, None, order)
    }

    fn select_with(
        &self,
        outputs: Vec<String>,
        rows: &Predicate,
        flag: Option<&Predicate>,
        order: Option<&Order>,
    ) -> Result<String> {
        let mut sql = match self.branches() {
            [] => format!("SELECT {} FROM {} WHERE {}", outputs.join(", "), self.from, self.sql(rows)?),
            _ => format!("SELECT {} FROM {}", outputs.join(", "), self.union(rows, flag)?),
        };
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
            Condition::Always(false) => NEVER.to_owned(),
            Condition::Sql(sql) => sql,
        })
    }

    fn condition(&self, predicate: &Predicate) -> Result<Condition> {
        Ok(Condition::Sql(match predicate {
            Predicate::All(parts) => return self.join(parts, " AND ", true),
            Predicate::Any(parts) => return self.join(parts, " OR ", false),
            Predicate::ByMember(_, others) => return self.condition(others),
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
