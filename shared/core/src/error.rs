//! One error type, whose kind says what to do next.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The command or the definition is wrong.
    Invalid,
    /// Trying again will not help until someone follows the remedy.
    Stopped,
    /// Trying again may help. A write that failed this way may have been applied.
    Transient,
    /// Another run holds the table's lease, or has taken it over.
    Busy,
}

/// `Display` is safe to log. [`Error::for_operator`] adds what may hold values from rows.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    private_detail: Option<String>,
    remedy: Option<String>,
    /// Whether loading the table anew would get past it. Only `policy` knows whether that may be advised.
    needs_reload: bool,
    is_missing_table: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self {
            kind,
            cause: cause.to_string(),
            private_detail: None,
            remedy: None,
            needs_reload: false,
            is_missing_table: false,
        }
    }

    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, cause)
    }

    pub fn stopped(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Stopped, cause)
    }

    pub fn transient(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Transient, cause)
    }

    pub fn busy(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Busy, cause)
    }

    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.remedy = Some(remedy.to_string());
        self.needs_reload = false;
        self
    }

    /// Says that a reload is a remedy too. No remedy names a reload by itself, since one can destroy rows.
    pub fn or_reload(self) -> Self {
        Self { needs_reload: true, ..self }
    }

    pub fn needs_reload(&self) -> bool {
        self.needs_reload
    }

    /// Says that the source has no such table.
    pub fn of_missing_table(self) -> Self {
        Self { is_missing_table: true, ..self }
    }

    pub fn is_missing_table(&self) -> bool {
        self.is_missing_table
    }

    /// Adds what is to be said of a reload, if one is a remedy.
    pub fn advise_reload(self, advice: &str) -> Self {
        if !self.needs_reload {
            return self;
        }
        let remedy = self.remedy.as_ref().map_or_else(|| advice.to_owned(), |first| format!("{first} {advice}"));
        self.remedy(remedy)
    }

    /// Adds something that must stay out of logs, such as a row's key.
    pub fn private_detail(mut self, detail: impl fmt::Display) -> Self {
        self.private_detail = Some(detail.to_string());
        self
    }

    pub fn more_private_detail(self, more: impl fmt::Display) -> Self {
        let known = self.private_detail.as_ref().map(|known| format!("{known}; ")).unwrap_or_default();
        self.private_detail(format!("{known}{more}"))
    }

    /// Names the place where the error arose.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.cause = format!("{place}: {}", self.cause);
        self
    }

    pub fn into_invalid(self) -> Self {
        Self { kind: ErrorKind::Invalid, ..self }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn for_operator(&self) -> String {
        self.one_line(self.private_detail.as_deref())
    }

    fn one_line(&self, detail: Option<&str>) -> String {
        let mut line = self.cause.trim_end_matches('.').to_owned();
        if let Some(detail) = detail {
            line = format!("{line} ({detail})");
        }
        if let Some(remedy) = &self.remedy {
            line = format!("{line}. {remedy}");
        }
        line.replace(char::is_control, " ")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.one_line(None))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::stopped("rows could not be converted").private_detail(error)
    }
}

/// An error and its sources on one line, since libraries often keep the useful part at the bottom.
pub fn with_sources(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let text = source.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

/// A remedy for a misspelt name: the closest known one, or else a list of them.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(closest) if likeness(closest) >= 0.6 => format!("Did you mean `{closest}`?"),
        Some(_) if known.len() > LISTED => format!("Choose from: {}, and others.", known[..LISTED].join(", ")),
        Some(_) => format!("Choose from: {}.", known.join(", ")),
        None => "There are none to choose from.".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_detail_stays_out_of_what_is_logged() {
        let error = Error::stopped("bad\nvalue").private_detail("id = 7").remedy("Fix it.").at("shop.orders");
        assert_eq!(error.to_string(), "shop.orders: bad value. Fix it.");
        assert!(!format!("{error:?}").contains("id = 7"));
        assert_eq!(error.for_operator(), "shop.orders: bad value (id = 7). Fix it.");
    }
}
