//! Which rows to read, in terms that every source can render.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;

use crate::bookmark::{Position, Value, Watermark};
use crate::schema::MEMBER;
use crate::settings::Direction;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Term {
    Column(String),
    /// SQL from the definition.
    Expression(String),
    /// A hash that the source computes over these columns. It orders rows that have no key.
    RowHash(Vec<String>),
}

/// A lexicographic order in which NULL is the greatest value.
#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub terms: Vec<Term>,
    pub direction: Direction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    IsNull(Term),
    NotNull(Term),
    /// As in SQL: never true of NULL.
    Compare(Term, Comparison, Value),
    /// The term is a time no later than this one, which is UTC if the term has a zone.
    NoLaterThan(Term, NaiveDateTime),
    WrittenSince(u64),
    WrittenBefore(u64),
    /// For a union: what holds for each of these members, and what for the others.
    ByMember(BTreeMap<String, Predicate>, Box<Predicate>),
}

impl Predicate {
    pub const TRUE: Self = Self::All(Vec::new());
    pub const FALSE: Self = Self::Any(Vec::new());

    pub fn and(self, other: Self) -> Self {
        Self::All(vec![self, other])
    }

    pub fn or(self, other: Self) -> Self {
        Self::Any(vec![self, other])
    }

    /// For a union: those rows of one member.
    pub fn in_member(self, member: &str) -> Self {
        Self::ByMember(BTreeMap::from([(member.to_owned(), self)]), Box::new(Self::FALSE))
    }

    /// What it asks of one member's rows.
    pub fn of_member(&self, member: &str) -> Self {
        let of_each = |parts: &[Self]| parts.iter().map(|part| part.of_member(member)).collect();
        match self {
            Self::All(parts) => Self::All(of_each(parts)),
            Self::Any(parts) => Self::Any(of_each(parts)),
            Self::ByMember(members, others) => members.get(member).unwrap_or(others).of_member(member),
            Self::Compare(Term::Column(name), Comparison::Equal, value) if name == MEMBER => {
                if value.text() == Some(member) { Self::TRUE } else { Self::FALSE }
            }
            other => other.clone(),
        }
    }

    /// A comparison in which NULL is the greatest value.
    fn total(term: &Term, comparison: Comparison, value: &Value) -> Self {
        use Comparison::*;
        let compared = Self::Compare(term.clone(), comparison, value.clone());
        match (value, comparison) {
            (Value::Null, Less) => Self::NotNull(term.clone()),
            (Value::Null, LessOrEqual) => Self::TRUE,
            (Value::Null, Equal | GreaterOrEqual) => Self::IsNull(term.clone()),
            (Value::Null, Greater) => Self::FALSE,
            (_, Less | LessOrEqual | Equal) => compared,
            (_, GreaterOrEqual | Greater) => compared.or(Self::IsNull(term.clone())),
        }
    }
}

impl Order {
    pub fn reversed(&self) -> Self {
        let direction = if self.direction == Direction::Asc { Direction::Desc } else { Direction::Asc };
        Self { terms: self.terms.clone(), direction }
    }

    pub fn leading(&self) -> Self {
        Self { terms: self.terms.iter().take(1).cloned().collect(), direction: self.direction }
    }

    pub fn after(&self, position: &[Value]) -> Predicate {
        self.past(position, false)
    }

    pub fn at_or_after(&self, position: &[Value]) -> Predicate {
        self.past(position, true)
    }

    pub fn before(&self, position: &[Value]) -> Predicate {
        self.reversed().after(position)
    }

    pub fn at_or_before(&self, position: &[Value]) -> Predicate {
        self.reversed().at_or_after(position)
    }

    /// From `start`, inclusive, to `end`, exclusive. Adjacent ranges never share or skip a row.
    pub fn between(&self, start: Option<&Position>, end: Option<&Position>) -> Predicate {
        // With the values that both share spelt as equalities, an index on the next term can bound the scan.
        if let Some((start, end)) = start.zip(end)
            && let Some(tied @ 1..) = start.iter().zip(end).take(self.terms.len()).position(|(a, b)| a != b)
        {
            let (ties, rest) = self.tied_on(&start[..tied]);
            return ties.and(rest.at_or_after(&start[tied..])).and(rest.before(&end[tied..]));
        }
        let bounds = [start.map(|start| self.at_or_after(start)), end.map(|end| self.before(end))];
        Predicate::All(bounds.into_iter().flatten().collect())
    }

    /// The rows whose leading terms have these values, and the order among them.
    pub fn tied_on(&self, values: &[Value]) -> (Predicate, Self) {
        let ties = self.terms.iter().zip(values).map(|(term, value)| Predicate::total(term, Comparison::Equal, value));
        let terms = self.terms.iter().skip(values.len()).cloned().collect();
        (Predicate::All(ties.collect()), Self { terms, direction: self.direction })
    }

    /// Spelt `a >= x AND (a > x OR …)` and not as a row comparison, which Redshift lacks and NULLs defeat.
    /// The first half lets an index on `a` bound the scan.
    fn past(&self, position: &[Value], inclusive: bool) -> Predicate {
        let (strictly, loosely) = match self.direction {
            Direction::Asc => (Comparison::Greater, Comparison::GreaterOrEqual),
            Direction::Desc => (Comparison::Less, Comparison::LessOrEqual),
        };
        let mut pairs = self.terms.iter().zip(position).rev();
        let Some((term, value)) = pairs.next() else { return Predicate::TRUE };
        let last = Predicate::total(term, if inclusive { loosely } else { strictly }, value);
        pairs.fold(last, |rest, (term, value)| {
            Predicate::total(term, loosely, value).and(Predicate::total(term, strictly, value).or(rest))
        })
    }

    pub fn leading_is_known(&self) -> Predicate {
        Predicate::All(self.terms.iter().take(1).cloned().map(Predicate::NotNull).collect())
    }

    /// The overlap window of a cursor: rows at or past the watermark, and rows whose cursor is NULL.
    pub fn open(&self, mark: Option<&Watermark>) -> Predicate {
        let unknown = Predicate::Any(self.terms.iter().take(1).cloned().map(Predicate::IsNull).collect());
        match mark {
            None | Some(Watermark::Log(_)) => Predicate::TRUE,
            Some(Watermark::From(value)) => self.at_or_after(std::slice::from_ref(value)).or(unknown),
            Some(Watermark::After(position)) => self.after(position).or(unknown),
            Some(Watermark::Transaction(id)) => Predicate::WrittenSince(*id),
            Some(Watermark::ByMember(marks)) => by_member(marks, |mark| self.open(mark)),
        }
    }

    /// Exactly the rows that [`Order::open`] leaves out.
    pub fn closed(&self, mark: Option<&Watermark>) -> Predicate {
        match mark {
            None | Some(Watermark::Log(_)) => Predicate::FALSE,
            Some(Watermark::From(value)) => self.before(std::slice::from_ref(value)).and(self.leading_is_known()),
            Some(Watermark::After(position)) => self.at_or_before(position).and(self.leading_is_known()),
            Some(Watermark::Transaction(id)) => Predicate::WrittenBefore(*id),
            Some(Watermark::ByMember(marks)) => by_member(marks, |mark| self.closed(mark)),
        }
    }
}

fn by_member(marks: &BTreeMap<String, Watermark>, rows: impl Fn(Option<&Watermark>) -> Predicate) -> Predicate {
    Predicate::ByMember(
        marks.iter().map(|(member, mark)| (member.clone(), rows(Some(mark)))).collect(),
        Box::new(rows(None)),
    )
}
