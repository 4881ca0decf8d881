use tidemark_core::TableId;
use tidemark_core::ports::{Job, Task};

use crate::Adapters;

pub async fn a_task_reaches_the_queue_of_its_job(adapters: &Adapters) {
    for (job, hop) in [(Job::Extract, 0), (Job::Process, 1), (Job::Register, 2)] {
        let task = Task { hop, ..Task::new(&TableId::new("shop", &adapters.name)) };
        adapters.ports.queue.send(job, &task).await.unwrap();
        assert_eq!(adapters.received(job).await, [task]);
    }
}
