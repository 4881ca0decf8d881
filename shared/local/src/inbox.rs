//! A folder into which others drop files.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::definition::Location;
use tidemark_core::ports::{FileInfo, Inbox, Inboxes};
use tidemark_core::{Error, Result, Timestamp};

use crate::io::{blocking, unless_missing};

/// Opens folders, and leaves any other place to `elsewhere`.
#[derive(Default)]
pub struct Folders {
    pub elsewhere: Option<Arc<dyn Inboxes>>,
}

#[async_trait]
impl Inboxes for Folders {
    async fn open(&self, location: &Location) -> Result<Arc<dyn Inbox>> {
        match (location, &self.elsewhere) {
            (Location::Folder { path, .. }, _) if path.is_dir() => Ok(Arc::new(FolderInbox(path.clone()))),
            (Location::Bucket { .. }, Some(elsewhere)) => elsewhere.open(location).await,
            _ => Err(Error::stopped(format!("there is no folder {location}"))
                .remedy("Create it, or correct `files`, which starts at the definition's folder.")),
        }
    }
}

struct FolderInbox(PathBuf);

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::stopped(format!("cannot read {}: {error}", path.display())).remedy("Check its permissions.")
}

/// The time of the last change of status, which copying and unpacking cannot set back as they do that of modification.
#[cfg(unix)]
fn arrival(metadata: &Metadata) -> Option<Timestamp> {
    use std::os::unix::fs::MetadataExt;
    Timestamp::from_timestamp(metadata.ctime(), metadata.ctime_nsec().try_into().ok()?)
}

#[cfg(not(unix))]
fn arrival(metadata: &Metadata) -> Option<Timestamp> {
    metadata.modified().ok().max(metadata.created().ok()).map(Timestamp::from)
}

fn describe(name: String, metadata: &Metadata) -> FileInfo {
    let bytes = metadata.len();
    let arrived_at = arrival(metadata).unwrap_or_default();
    FileInfo { name, version: format!("{bytes}-{}", arrived_at.timestamp_nanos_opt().unwrap_or(0)), bytes, arrived_at }
}

struct Walk {
    prefix: String,
    after: Option<String>,
    /// The folders that are being walked, by their real paths, so that a link to one of them is not followed.
    within: Vec<PathBuf>,
    files: Vec<FileInfo>,
}

impl Walk {
    fn folder(&mut self, folder: &Path, name: &str) -> Result<()> {
        let failure = |error| unreadable(folder, error);
        let Some(real) = unless_missing(folder.canonicalize()).map_err(failure)? else { return Ok(()) };
        // A lake that lies in the inbox must not be loaded into itself.
        if self.within.contains(&real) || folder.join(".tidemark/state.db").exists() {
            return Ok(());
        }
        self.within.push(real);
        for entry in fs::read_dir(folder).map_err(failure)? {
            let path = entry.map_err(failure)?.path();
            let name = format!("{name}{}", path.file_name().unwrap_or_default().to_string_lossy());
            let is_hidden = name.rsplit('/').next().is_some_and(|own| own.starts_with('.'));
            match unless_missing(fs::metadata(&path)).map_err(|error| unreadable(&path, error))? {
                Some(found) if found.is_dir() && !is_hidden => {
                    let name = name + "/";
                    if name.starts_with(&self.prefix) || self.prefix.starts_with(&name) {
                        self.folder(&path, &name)?;
                    }
                }
                Some(found)
                    if found.is_file() && name.starts_with(&self.prefix) && Some(&name) > self.after.as_ref() =>
                {
                    self.files.push(describe(name, &found));
                }
                _ => {}
            }
        }
        self.within.pop();
        Ok(())
    }
}

#[async_trait]
impl Inbox for FolderInbox {
    fn list(&self, prefix: &str, after: Option<&str>) -> BoxStream<'static, Result<FileInfo>> {
        let root = self.0.clone();
        let after = after.map(str::to_owned);
        let mut walk = Walk { prefix: prefix.to_owned(), after, within: Vec::new(), files: Vec::new() };
        let listing = blocking(move || {
            walk.folder(&root, "")?;
            walk.files.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(stream::iter(walk.files).map(Ok))
        });
        stream::once(listing).try_flatten().boxed()
    }

    async fn find(&self, name: &str) -> Result<Option<FileInfo>> {
        let path = self.0.join(name);
        let name = name.to_owned();
        blocking(move || {
            let found = unless_missing(fs::metadata(&path)).map_err(|error| unreadable(&path, error))?;
            Ok(found.filter(Metadata::is_file).map(|found| describe(name, &found)))
        })
        .await
    }

    async fn read(&self, file: &FileInfo, range: Range<u64>) -> Result<Option<Bytes>> {
        let path = self.0.join(&file.name);
        let wanted = file.clone();
        let read = move |path: &Path| {
            let Some(mut file) = unless_missing(File::open(path))? else {
                let is_garbled = wanted.name.contains(char::REPLACEMENT_CHARACTER);
                return if is_garbled {
                    Err(io::Error::other("its name is not UTF-8, so rename it"))
                } else {
                    Ok(None)
                };
            };
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&file).take(range.end - range.start).read_to_end(&mut bytes)?;
            Ok((describe(String::new(), &file.metadata()?).version == wanted.version).then(|| bytes.into()))
        };
        blocking(move || read(&path).map_err(|error| unreadable(&path, error))).await
    }
}
