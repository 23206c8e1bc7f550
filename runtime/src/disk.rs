//! The files of a run, behind a trait narrow enough to simulate a power cut.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use flow::lock;

use crate::Error;

/// Nothing is durable until it is synced: a file's content by syncing it, its name by syncing its folder.
pub trait Disk: Send + Sync {
    /// Creates the file and its folders if need be.
    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Reads `length` bytes, or as many as there are.
    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>>;
    fn length(&self, path: &Path) -> io::Result<u64>;
    fn truncate(&self, path: &Path, length: u64) -> io::Result<()>;
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let open = || OpenOptions::new().append(true).create(true).open(path);
        let make_folder = || fs::create_dir_all(path.parent().unwrap_or(path));
        open().or_else(|_| make_folder().and_then(|()| open()))?.write_all(bytes)
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(path)?;
        let mut bytes = Vec::with_capacity(length.min(file.metadata()?.len()) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        OpenOptions::new().write(true).open(path)?.set_len(length)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        // Freeing a large file takes milliseconds, and happens when it is last closed.
        let large = File::open(path).ok().filter(|file| file.metadata().is_ok_and(|own| own.len() > 1 << 20));
        fs::remove_file(path)?;
        large.into_iter().for_each(|file| drop(std::thread::Builder::new().spawn(|| drop(file))));
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

/// The suffix of a file that is still being written.
pub(crate) const UNFINISHED: &str = "unfinished";

/// A folder on a disk. It remembers what is not yet synced, and its errors name the file.
#[derive(Clone)]
pub struct Files {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    unsynced: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self { disk, root: root.into(), unsynced: Arc::default() }
    }

    /// The same folder, for changes that are synced apart from these.
    pub(crate) fn apart(&self) -> Self {
        Self::new(self.disk.clone(), &self.root)
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// Does something to a file. Gives `None` if it does not exist.
    fn with<T>(&self, path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> Result<Option<T>, Error> {
        let path = self.path(path);
        match act(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            done => done.map(Some).map_err(|cause| Error::file(&path, cause)),
        }
    }

    fn change(&self, path: &Path, act: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
        lock(&self.unsynced).extend(path.ancestors().map(Path::to_owned));
        let path = self.path(path);
        act(&path).map_err(|cause| Error::file(&path, cause))
    }

    pub(crate) fn damaged(&self, path: &Path, cause: flow::Error) -> Error {
        Error::Content { path: self.path(path), cause }
    }

    pub(crate) fn append(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        self.change(path, |path| self.disk.append(path, bytes))
    }

    /// Appends to a file whose name is durable, or will be after the next sync. That spares a sync of each folder.
    pub(crate) fn extend(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        lock(&self.unsynced).insert(path.into());
        let path = self.path(path);
        self.disk.append(&path, bytes).map_err(|cause| Error::file(&path, cause))
    }

    pub(crate) fn read_part(&self, path: &Path, offset: u64, length: u64) -> Result<Option<Vec<u8>>, Error> {
        self.with(path, |path| self.disk.read(path, offset, length))
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        self.read_part(path, 0, u64::MAX)
    }

    pub(crate) fn list(&self, folder: &Path) -> Result<Vec<String>, Error> {
        Ok(self.with(folder, |folder| self.disk.list(folder))?.unwrap_or_default())
    }

    pub(crate) fn remove(&self, path: &Path) -> Result<(), Error> {
        lock(&self.unsynced).extend(path.parent().map(Path::to_owned));
        self.with(path, |path| self.disk.remove(path)).map(drop)
    }

    /// Cuts a file back to the length that a checkpoint covers.
    pub(crate) fn cut_back(&self, path: &Path, length: u64) -> Result<(), Error> {
        match self.with(path, |path| self.disk.length(path))?.unwrap_or(0) {
            found if found < length => Err(self.damaged(path, flow::Error::Truncated)),
            found if found > length => self.change(path, |path| self.disk.truncate(path, length)),
            _ => Ok(()),
        }
    }

    /// Replaces a file in one step, so that a reader or a crash finds the old content or the new.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        self.replace_with(path, |draft| self.append(draft, bytes))
    }

    /// The same, with what `write` appends to the path that it is given.
    pub(crate) fn replace_with(
        &self,
        path: &Path,
        write: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let draft = path.with_added_extension(UNFINISHED);
        self.remove(&draft)?;
        write(&draft)?;
        self.with(&draft, |draft| self.disk.sync(draft))?;
        self.change(path, |path| self.disk.rename(&self.path(&draft), path))?;
        lock(&self.unsynced).retain(|other| *other != draft && other != path);
        Ok(())
    }

    /// Makes a file durable that another process wrote.
    pub(crate) fn adopt(&self, path: &Path) -> Result<(), Error> {
        self.change(path, |_| Ok(()))?;
        self.sync()
    }

    /// Makes every change so far durable.
    pub fn sync(&self) -> Result<(), Error> {
        let unsynced = std::mem::take(&mut *lock(&self.unsynced));
        unsynced.iter().rev().try_for_each(|path| self.with(path, |path| self.disk.sync(path)).map(drop))
    }
}
