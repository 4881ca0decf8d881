//! Writes a new file's rows during its survey, in the types that its first block suggests.
//!
//! They join the batch only if the file passes, and if its turn to be loaded brings the same types and the same stamp.
//! Otherwise they are deleted, and the file is read again.

use std::sync::Arc;

use tidemark_core::Result;
use tidemark_formats::{Conversion, Converted, Outcome, Pass, Survey, Typing};

use super::load::{Loader, OpenFile, effect};
use super::provisional::{Provisional, Queued};

impl Loader<'_, '_> {
    /// Surveys as much of the file as it writes, which may be nothing.
    pub async fn write_provisionally(
        &mut self,
        reading: &mut OpenFile,
        survey: &mut Survey,
        typing: &Typing,
        queued: Queued,
    ) -> Outcome<Option<Provisional>> {
        let object = &reading.reader.object;
        let name = object.file.name.clone();
        // A known file may prove unchanged, and a change record may need the rows before it.
        if object.is_held()
            || self.delivery.spec.parsing.changes.is_some()
            || self.delivery.ledger.get(&name).await?.is_some()
        {
            return Ok(None);
        }
        let Some(mut sample) = reading.reader.sample().await? else { return Ok(None) };
        let mut typing = typing.clone();
        let is_admitted = typing.admit(&mut sample, effect(self.delivery.table, None, object.fingerprint())).is_ok();
        if !is_admitted || self.delivery.settle_schema(&typing).is_err() {
            return Ok(None);
        }
        let conversion = Arc::new(Conversion::new(&reading.reader.expected, &self.delivery.schema, &sample));
        let stamp = self.new_stamp(&object.file, queued.files);

        let mut writer = self.delivery.new_raw_file();
        let mut rows_read = 0;
        let mut end = reading.place;
        let mut pass = Pass::new(&mut reading.reader, survey, &mut reading.place, Some(conversion.clone()));
        while let Some(converted) = pass.next_block().await?.and_then(|block| block.converted) {
            if !is_clean(&converted) {
                break;
            }
            rows_read += converted.rows.num_rows() as u64;
            let (rows, deleted) = self.delivery.raw_rows(converted, Some((&name, stamp)))?;
            writer.write(&rows, deleted).await?;
            end = *pass.place;
            if self.is_full_with(queued.rows + rows_read, queued.bytes + writer.uploaded()) {
                break;
            }
        }
        let schema = self.delivery.schema.arrow();
        let file = self.delivery.finish_without_adding(writer).await?;
        Ok(file.map(|file| Provisional { file, rows_read, end, conversion, schema, stamp }))
    }

    pub async fn discard(&mut self, provisional: Option<Provisional>) -> Result<()> {
        let Some(Provisional { file, rows_read, .. }) = provisional else { return Ok(()) };
        self.delivery.context.meter.rows_read.fetch_sub(rows_read, std::sync::atomic::Ordering::Relaxed);
        self.delivery.context.objects.delete(&file.key).await
    }
}

fn is_clean(converted: &Converted) -> bool {
    converted.rejects.is_empty() && converted.incomplete.is_empty() && converted.logged_deletes.is_empty()
}
