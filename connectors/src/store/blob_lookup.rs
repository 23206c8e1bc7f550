//! The `blob_lookup` kind.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Schema, Service, Start};
use futures_util::{StreamExt, stream};
use object_store::ObjectStoreExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::blob::{self, Namer};

use super::{Azure, Home, PARALLEL_REQUESTS, Place, S3, Store};

const LARGEST: u64 = 64 << 20;

/// Fetches the file that each record names, and sends its `name` and `content` in the record's place. If the file is
/// missing or larger than 64 MB, the record is rejected.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BlobLookup {
    /// A folder, `"s3://BUCKET/PREFIX"` or `"az://CONTAINER/PREFIX"`.
    url: String,
    /// The way into S3.
    s3: Option<S3>,
    /// The way into Azure.
    azure: Option<Azure>,
    /// The file's name, in which `{field}`, `{key}` and `{time}` stand for the record's. By default, the field `name`.
    name: Option<String>,
}

impl Blueprint for BlobLookup {
    const NAME: &str = "blob_lookup";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (input, place) = (site.input(), Place::new(self.url, self.s3, self.azure, site)?);
        site.port(blob::PORT, blob::schema());
        Ok(Operator::service(Downloader {
            place,
            namer: Namer::new(self.name.as_deref(), &input)?,
            input,
            store: None,
        }))
    }
}

struct Downloader {
    place: Place,
    namer: Namer,
    input: Schema,
    store: Option<Store>,
}

impl Downloader {
    /// The file, or why the record is rejected.
    async fn fetch(&self, store: &Store, record: &Record) -> Result<Result<Record, String>, Error> {
        let name = match self.namer.of(record) {
            Ok(name) => name,
            Err(reason) => return Ok(Err(reason)),
        };
        let missing = || Ok(Err(format!("there is no `{name}` in {}", self.place.url)));
        if matches!(&self.place.home, Home::Folder(folder) if !folder.join(&name).is_file()) {
            return missing();
        }
        let content = match store.objects.get(&self.place.path(&name)?).await {
            Err(object_store::Error::NotFound { .. }) => return missing(),
            Ok(found) if found.meta.size > LARGEST => return Ok(Err(format!("`{name}` is larger than 64 MB"))),
            Ok(found) => found.bytes().await,
            Err(cause) => Err(cause),
        };
        let content = content.map_err(|cause| self.place.trouble(cause))?;
        Ok(Ok(Record { stamp: record.stamp, ..blob::record(record.key.clone(), record.time, &name, &content[..]) }))
    }
}

impl Service for Downloader {
    fn start(&mut self, _: Start, _: &serde_json::Value) -> Result<(), Error> {
        self.store = Some(self.place.make()?);
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let store = self.store.as_ref().ok_or_else(|| Error::failed("it has not been started"))?;
        let all = stream::iter(&call.records).map(|record| self.fetch(store, record));
        let fetched: Vec<_> = store.runtime.block_on(all.buffered(PARALLEL_REQUESTS).collect());
        for (record, fetched) in call.records.iter().zip(fetched) {
            match fetched? {
                Ok(blob) => out.send(0, blob),
                Err(reason) => out.reject(self.input.reject(record, reason)),
            }
        }
        Ok(())
    }
}
