use tidemark_core::definition::{DateOrder, DecimalMark, Parsing};

/// A way to read numbers and dates. Each column is tried in two, and keeps to the one that suits all of its values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spelling {
    pub(super) mark: DecimalMark,
    pub(super) order: DateOrder,
    /// Whether the definition gives the order, which then holds even for dates with dots.
    pub(super) is_order_given: bool,
}

impl Spelling {
    /// The first has decimal points and the day first, unless the definition says otherwise.
    pub fn both(parsing: &Parsing) -> [Self; 2] {
        [(DecimalMark::Point, DateOrder::Dmy), (DecimalMark::Comma, DateOrder::Mdy)].map(|(mark, order)| Self {
            mark: parsing.decimal.unwrap_or(mark),
            order: parsing.date_order.unwrap_or(order),
            is_order_given: parsing.date_order.is_some(),
        })
    }
}
