//! How a check fails.

pub const WRONG_ROWS: &str = "wrong rows";

pub type Verdict<T = ()> = Result<T, String>;

pub fn ensure(holds: bool, failure: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(failure()) }
}
