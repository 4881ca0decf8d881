//! A lake that needs only a bucket: its state and its catalog are objects, changed by conditional writes.

mod catalog;
mod head;
mod presence;
mod state;

use std::sync::Arc;

use aws_config::SdkConfig;
use catalog::S3Catalog;
use presence::Presence;
use state::S3State;
use tidemark_core::Result;
use tidemark_core::definition::BucketLake;
use tidemark_core::ports::{Catalog, ObjectStore, StateStore};

use crate::glue::GlueCatalog;
use crate::s3::S3Objects;

pub struct S3Lake {
    pub objects: Arc<dyn ObjectStore>,
    pub state: Arc<dyn StateStore>,
    pub catalog: Arc<dyn Catalog>,
    presence: Arc<Presence>,
}

impl S3Lake {
    /// Makes no request.
    pub fn new(config: &SdkConfig, lake: &BucketLake) -> Self {
        let objects = S3Objects::new(config, &lake.bucket).below(&lake.prefix);
        let presence = Arc::new(Presence::new(objects.clone()));
        let glue = lake.glue.as_ref().map(|prefix| GlueCatalog::new(config, prefix));
        Self {
            state: Arc::new(S3State { objects: objects.clone(), presence: presence.clone() }),
            catalog: Arc::new(S3Catalog { objects: objects.clone(), presence: presence.clone(), glue }),
            objects: Arc::new(objects),
            presence,
        }
    }

    /// Fails if the store cannot be written, or ignores conditions. The first write of the state does this too.
    pub async fn prepare_to_write(&self) -> Result<()> {
        self.presence.announce().await
    }
}
