//! Objects as files. Each is written under another name, synced and renamed, so it appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::NamedTempFile;
use tidemark_core::ports::{ObjectStore, Upload, missing_object};
use tidemark_core::{Error, Result, Timestamp};

use crate::io::{blocking, io_failure, unless_missing};

/// Reading so little takes less time than handing it to another thread.
const SMALL_FILE_BYTES: u64 = 64 << 10;

pub struct Folder {
    root: PathBuf,
    /// For files that are being written. It is the process's own, and is removed when that has ended.
    scratch: PathBuf,
}

impl Folder {
    pub(crate) fn new(root: PathBuf, scratch: PathBuf) -> Self {
        Self { root, scratch }
    }

    async fn at<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.root.join(key);
        blocking(move || work(&path).map_err(|error| io_failure(&path, error))).await
    }

    async fn write(&self, key: &str, body: Bytes, replace: bool) -> Result<bool> {
        let scratch = self.scratch.clone();
        self.at(key, move |path| {
            let mut file = new_file(&scratch)?;
            file.write_all(&body)?;
            publish(file, path, replace)
        })
        .await
    }
}

/// With the usual permissions and not a temporary file's, since other users' engines read the lake.
fn new_file(scratch: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(scratch, |path| File::create_new(path))
}

fn publish(file: NamedTempFile, path: &Path, replace: bool) -> io::Result<bool> {
    file.as_file().sync_all()?;
    let folder = path.parent().unwrap_or(path);
    let new_folders = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    match if replace { file.persist(path) } else { file.persist_noclobber(path) } {
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        outcome => outcome?,
    };
    // A name survives a power cut only once the folder that holds it has been synced.
    if cfg!(unix) {
        folder.ancestors().take(new_folders + 1).try_for_each(|folder| File::open(folder)?.sync_all())?;
    }
    Ok(true)
}

fn walk(folder: &Path, key: &str, keys: &mut Vec<(String, Timestamp)>) -> io::Result<()> {
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let key = format!("{key}/{}", entry.file_name().to_string_lossy());
        match unless_missing(entry.metadata())? {
            Some(found) if found.is_dir() => walk(&entry.path(), &key, keys)?,
            Some(found) => keys.push((key, found.modified()?.into())),
            None => {}
        }
    }
    Ok(())
}

#[async_trait]
impl ObjectStore for Folder {
    fn root_url(&self) -> String {
        format!("file://{}", self.root.display())
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let read = |path: &Path| unless_missing(fs::read(path).map(Bytes::from));
        let path = self.root.join(key);
        match fs::metadata(&path).is_ok_and(|found| found.len() > SMALL_FILE_BYTES) {
            true => self.at(key, read).await,
            false => read(&path).map_err(|error| io_failure(&path, error)),
        }
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        let read = move |path: &Path| {
            let Some(mut file) = unless_missing(File::open(path))? else { return Ok(None) };
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(Some(Bytes::from(bytes)))
        };
        self.at(key, read).await?.ok_or_else(|| missing_object(&self.url(key)))
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        self.write(key, body, true).await.map(|_| ())
    }

    async fn put_new(&self, key: &str, body: Bytes) -> Result<bool> {
        self.write(key, body, false).await
    }

    async fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        let scratch = self.scratch.clone();
        let file = self.at(key, move |_| new_file(&scratch)).await?;
        Ok(Box::new(FileUpload { file: Some(file), path: self.root.join(key) }))
    }

    async fn list_dated(&self, folder: &str) -> Result<Vec<(String, Timestamp)>> {
        let prefix = folder.to_owned();
        let mut keys = Vec::new();
        let mut keys = self.at(folder, move |path| walk(path, &prefix, &mut keys).map(|()| keys)).await?;
        keys.sort();
        Ok(keys)
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        self.at(folder, |path| {
            let entries = unless_missing(fs::read_dir(path))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
            let folders = entries.iter().filter(|entry| entry.path().is_dir());
            let mut names: Vec<String> =
                folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
            names.sort();
            Ok(names)
        })
        .await
    }

    async fn remove_empty_folder(&self, folder: &str) -> Result<()> {
        self.at(folder, |path| unless_missing(fs::remove_dir_all(path)).map(drop)).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        // A batch's folder has one writer, so nothing can be about to appear in one that is empty.
        let is_of_batch = key.starts_with("raw/");
        self.at(key, move |path| {
            unless_missing(fs::remove_file(path))?;
            let _ = path.parent().filter(|_| is_of_batch).map(fs::remove_dir);
            Ok(())
        })
        .await
    }
}

struct FileUpload {
    /// None after a write has failed or been cancelled.
    file: Option<NamedTempFile>,
    path: PathBuf,
}

impl FileUpload {
    async fn with_file<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(NamedTempFile, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        let file = self.file.take().ok_or_else(|| Error::transient("an earlier write to the file failed"))?;
        blocking(move || work(file, &path).map_err(|error| io_failure(&path, error))).await
    }
}

#[async_trait]
impl Upload for FileUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.file = Some(self.with_file(move |mut file, _| file.write_all(&bytes).map(|()| file)).await?);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        self.with_file(|file, path| publish(file, path, true).map(|_| ())).await
    }
}
