//! The story of a table that is fed by files, which are dropped, dropped again, changed and spoilt; or by a stream.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidemark_core::Result;
use tidemark_core::bookmark::Value;
use tidemark_core::intake::StreamRecord;
use tidemark_core::ports::{FileInfo, Job, Look, Task};
use tidemark_core::state::Backfill;
use tidemark_jobs::Limits;
use tidemark_jobs::control::{Command, execute};
use tidemark_jobs::ingest::deliver_records;

use crate::audit::{self, Verdict};
use crate::database::Row;
use crate::faults::Faults;
use crate::stack::{Fencing, Stack, Summary, TICK, in_virtual_time};

const FILES: &str = "files: ./inbox, schedule: rate(1 minute)";
const STREAM: &str = "stream: changes";
const MERGED: &str = "key: id, order_by: version, soft_delete: value";
/// A source, and its table's entry.
const TABLES: [(&str, &str); 6] = [
    (FILES, "batch_rows: 1000"),
    (FILES, "batch_rows: 4"),
    (FILES, MERGED),
    (FILES, "key: id, order_by: version, soft_delete: value, batch_rows: 4"),
    (STREAM, ""),
    (STREAM, MERGED),
];

#[derive(Default)]
struct Model {
    /// What each good file holds now, or each shard has had.
    holdings: BTreeMap<String, Vec<Row>>,
    history: HashMap<Row, usize>,
    uploads: u64,
}

#[derive(Clone)]
struct Story {
    stack: Arc<Stack>,
    model: Arc<Mutex<Model>>,
    keyed: bool,
}

pub fn simulate(seed: u64, fencing: Fencing) -> Verdict<Summary> {
    let (source, entry) = TABLES[seed as usize % TABLES.len()];
    let outcome = in_virtual_time(async {
        let faults = Faults::new(seed);
        let limits = Limits {
            batch_files: 2 + faults.below(8) as usize,
            ledger_entries: 4,
            swept_files: 6 + faults.below(20) as usize,
            small_file_bytes: [0, 50, 1_000][faults.below(3) as usize],
            block_bytes: 24,
            ..Limits::default()
        };
        let stack = Stack::start(&faults, fencing, &format!("{source}, tables: {{t: {{{entry}}}}}"), limits, None);
        Story { stack, model: Arc::default(), keyed: entry.contains("key") }.tell(source == STREAM).await
    });
    outcome.map_err(|failure| format!("{failure} ({source}, {entry})"))
}

impl Story {
    async fn tell(self, is_stream: bool) -> Verdict<Summary> {
        let feed = |shard| match is_stream {
            true => tokio::spawn(self.clone().stream(format!("shard-{shard}"))),
            false => tokio::spawn(self.clone().drop_files()),
        };
        let (mut actors, story): (Vec<_>, _) = ((0..2).map(feed).collect(), self.clone());
        actors.push(tokio::spawn(async move { story.stack.operate(|| story.give_an_order(is_stream)).await }));
        let is_possible = |rows: &[_]| audit::nothing_doubled(rows, &self.model.lock().unwrap().history, self.keyed);
        let (rows, batches) = self.stack.weather(actors, is_possible).await?;
        audit::are_equal(rows, self.expected())?;
        self.stack.summary(&batches)
    }

    fn expected(&self) -> Vec<Row> {
        let mut rows: Vec<Row> = self.model.lock().unwrap().holdings.values().flatten().copied().collect();
        if self.keyed {
            rows.sort_by(|a, b| b.cmp(a));
            rows.dedup_by_key(|row| row[0]);
            rows.retain(|row| row[2] == Some(0));
        }
        rows
    }

    /// No two share a version, and versions come in no order. A `value` of 1 is a delete in a merged table.
    fn new_rows(&self, most: u64) -> Vec<Row> {
        let (faults, mut model) = (&self.stack.faults, self.model.lock().unwrap());
        let row = |_| {
            let version = model.history.len() as i64 * 37 % 1_009;
            let row = [faults.below(12) as i64, version, faults.one_in(5).into()].map(Some);
            model.history.insert(row, 1);
            row
        };
        (0..faults.below(most + 1)).map(row).collect()
    }

    async fn drop_files(self) {
        let faults = &self.stack.faults;
        while faults.is_active() {
            faults.pause(TICK * 2).await;
            let name = format!("{}.csv", faults.below(20));
            let held = self.model.lock().unwrap().holdings.get(&name).cloned();
            let rows = match held {
                None if faults.one_in(6) => None,
                Some(same) if faults.one_in(3) => Some(same),
                // A version that is replaced may never be read, so a merged table's files only grow.
                Some(earlier) if self.keyed => Some([earlier, self.new_rows(3)].concat()),
                _ => Some(self.new_rows(8)),
            };
            let line = |row: &Row| row.map(|value| value.unwrap().to_string()).join(",") + "\n";
            let body = rows.as_ref().map_or("1,2,0\n3,ragged\n".to_owned(), |rows| rows.iter().map(line).collect());
            self.upload(&name, format!("id,version,value\n{body}"));
            self.model.lock().unwrap().holdings.extend(rows.map(|rows| (name, rows)));
        }
    }

    fn upload(&self, name: &str, text: String) {
        let (Stack { cloud, context, .. }, mut model) = (&*self.stack, self.model.lock().unwrap());
        model.uploads += 1;
        // As with a slow multipart upload, its time is earlier than those of files that were there before it.
        let arrived_at = context.clock.now() - Duration::from_secs(self.stack.faults.below(600));
        let file = FileInfo {
            name: name.to_owned(),
            version: model.uploads.to_string(),
            bytes: text.len() as u64,
            arrived_at,
        };
        cloud.contents.lock().unwrap().inbox.insert(name.to_owned(), (file, text.into()));
        let look = Some(Look::Files(vec![name.to_owned()]));
        cloud.events.send((Job::Process, Task { look, ..Task::new(&self.stack.table().id) })).unwrap();
    }

    /// As an event source mapping does: a shard's records come until an invocation succeeds, and sometimes after.
    async fn stream(self, shard: String) {
        let (Stack { faults, context, definition, .. }, names) = (&*self.stack, ["changes".to_owned()]);
        let (mut records, mut acknowledged) = (Vec::new(), 0);
        while faults.is_active() || acknowledged < records.len() {
            faults.pause(TICK).await;
            for row in self.new_rows(if faults.is_active() { 3 } else { 0 }) {
                let [id, version, value] = row.map(Option::unwrap);
                records.push(StreamRecord {
                    subject: "changes".to_owned(),
                    shard: shard.clone(),
                    offset: (records.len() * 3).to_string(),
                    time: context.clock.now(),
                    data: Some(format!(r#"{{"id": {id}, "version": {version}, "value": {value}}}"#).into()),
                });
                self.model.lock().unwrap().holdings.entry(shard.clone()).or_default().push(row);
            }
            let (sent, names) = (&records[acknowledged.saturating_sub(faults.below(4) as usize)..], &names);
            let deliver =
                |budget| async move { deliver_records(context, definition, names, sent, &budget).await.map(|_| ()) };
            if self.stack.invoke(deliver).await {
                acknowledged = records.len();
            }
        }
    }

    async fn give_an_order(&self, is_stream: bool) -> Result<()> {
        let faults = &self.stack.faults;
        let name = || Some(Value::Text(faults.below(20).to_string()));
        let command = match faults.below(if is_stream { 3 } else { 8 }) {
            0 => return self.stack.damage_and_rebuild().await,
            1 => Command::Pause,
            2 => Command::Resume,
            3 => Command::Reset,
            4 => Command::Reload,
            5 => Command::Rewind(1 + faults.below(12)),
            6 => Command::Backfill(Backfill { from: name(), to: name() }),
            _ => Command::Retry(Vec::new()),
        };
        execute(&self.stack.context, self.stack.table(), &command).await.map(|_| ())
    }
}
