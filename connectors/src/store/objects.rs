//! Lists and fetches the tables of a store, and waits while its server is away.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use datasets::Shelf;
use flow::{Error, Time};
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Place, Store, partition};

const PAUSE: Duration = Duration::from_millis(500);

type Watch = Box<dyn Fn(Option<&str>) + Send>;

pub(super) struct Objects {
    pub place: Place,
    pub span: Range<Time>,
    store: Option<Store>,
    /// Learns why the server cannot be reached, and then that it is back.
    pub watch: Watch,
}

/// One table on the local disk.
pub(super) struct Fetched {
    name: String,
    copy: NamedTempFile,
    /// Of its content.
    pub digest: u64,
}

impl Objects {
    pub fn new(place: Place, span: Range<Time>) -> Self {
        let watch = |cause: Option<&str>| _ = cause.map(|cause| writeln!(std::io::stderr(), "{cause}; trying again"));
        Self { place, span, store: None, watch: Box::new(watch) }
    }

    fn persist<T>(&mut self, attempt: impl AsyncFn(&Store, &Place) -> Result<T, Error>) -> Result<T, Error> {
        let store = self.store.take().map_or_else(|| self.place.open(), Ok)?;
        let (store, mut is_away) = (self.store.insert(store), false);
        loop {
            match store.runtime.block_on(attempt(store, &self.place)) {
                Err(Error::Unavailable(cause)) if !std::mem::replace(&mut is_away, true) => (self.watch)(Some(&cause)),
                Err(Error::Unavailable(_)) => std::thread::sleep(PAUSE),
                done => return done.inspect(|_| (self.watch)(None)),
            }
        }
    }

    /// Those whose partitions touch the span, by name.
    pub fn tables(&mut self) -> Result<Vec<ObjectMeta>, Error> {
        let span = self.span.clone();
        let mut tables = self.persist(async |store, place| {
            let is_wanted = |ObjectMeta { location, .. }: &ObjectMeta| {
                let mut parts = location.prefix_match(&place.prefix).into_iter().flatten();
                let (is_hidden, own) =
                    (parts.any(|part| part.as_ref().starts_with(['.', '_'])), partition::span_of(location.as_ref()));
                let is_table = datasets::is_table(location.as_ref().as_ref());
                std::future::ready(!is_hidden && is_table && own.start < span.end && span.start < own.end)
            };
            let tables = store.objects.list(Some(&place.prefix)).try_filter(is_wanted).try_collect::<Vec<_>>();
            tables.await.map_err(|cause| place.trouble(cause))
        })?;
        tables.sort_by(|one, other| one.location.cmp(&other.location));
        Ok(tables)
    }

    /// Gives nothing if the table is gone.
    pub fn fetch(&mut self, name: &str) -> Result<Option<Fetched>, Error> {
        let path = Path::parse(name).map_err(Error::failed)?;
        let no_room = |cause| Error::failed(format!("cannot copy {name} into TMPDIR: {cause}"));
        self.persist(async |store, place| {
            let mut chunks = match store.objects.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                found => found.map_err(|cause| place.trouble(cause))?.into_stream(),
            };
            let mut copy =
                NamedTempFile::with_suffix(format!(".{}", path.extension().unwrap_or_default())).map_err(no_room)?;
            let mut hash = Sha256::new();
            while let Some(chunk) = chunks.try_next().await.map_err(|cause| place.trouble(cause))? {
                copy.write_all(&chunk).map_err(no_room)?;
                hash.update(&chunk);
            }
            let digest = hash.finalize().iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte));
            Ok(Some(Fetched { name: name.into(), copy, digest }))
        })
    }
}

impl Shelf for Fetched {
    fn list(&mut self) -> Result<Vec<String>, Error> {
        Ok(vec![self.name.clone()])
    }

    fn lend(&mut self, name: &str, read: &mut dyn FnMut(&std::path::Path) -> Result<(), Error>) -> Result<(), Error> {
        let path = self.copy.path();
        read(path).map_err(|error| Error::Failed(error.to_string().replace(&*path.to_string_lossy(), name)))
    }
}
