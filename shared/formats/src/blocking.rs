//! For the readers whose libraries block.

use tidemark_core::ingest::Problem;

use crate::Outcome;
use crate::cells::Cells;

/// Hands over some rows and the number of the row after them. False means that no more are wanted.
pub(crate) type Sink<'a> = &'a dyn Fn(Cells, u64) -> bool;

pub(crate) fn blocking<T: Send + 'static, Work: FnOnce() -> Outcome<T> + Send + 'static>(
    work: Work,
) -> impl Future<Output = Outcome<T>> + use<T, Work> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(|_| Problem::new("it is damaged. Upload it again"))? }
}
