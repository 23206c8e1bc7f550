//! The `blob_sink` kind.

use std::collections::BTreeMap;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Schema, Service, Start, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::blob::{Packer, Packing};

use super::{Azure, Home, Place, S3, Store};

/// Stores each record as a file of its own, which replaces any of that name. Of a record with the field `content`, such
/// as a plot, an archive or a model, that is what is stored.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct BlobSink {
    /// A folder, `"s3://BUCKET/PREFIX"` or `"az://CONTAINER/PREFIX"`.
    url: String,
    /// The way into S3.
    s3: Option<S3>,
    /// The way into Azure.
    azure: Option<Azure>,
    #[serde(flatten)]
    packing: Packing,
    /// Whether it sends the `name` and the `bytes` of each file once that is stored, for a stage to announce.
    #[serde(default)]
    receipts: bool,
}

impl Blueprint for BlobSink {
    const NAME: &str = "blob_sink";
    const ACCESS: &[&str] = &["url", "s3", "azure"];

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let Self { url, s3, azure, packing, receipts } = self;
        if receipts {
            site.output(Schema::new([("name", Type::Text), ("bytes", Type::Integer)]));
        }
        let (place, packer) = (Place::new(url, s3, azure, site)?, packing.packer(site.input())?);
        Ok(Operator::service(Uploader { place, packer, receipts, store: None }))
    }
}

struct Uploader {
    place: Place,
    packer: Packer,
    receipts: bool,
    store: Option<Store>,
}

impl Uploader {
    /// On a disk, one name cannot be both a file's and a folder's.
    fn clashes(&self, name: &str) -> bool {
        let Home::Folder(folder) = &self.place.home else { return false };
        folder.join(name).is_dir() || name.match_indices('/').any(|(end, _)| folder.join(&name[..end]).is_file())
    }
}

impl Service for Uploader {
    fn start(&mut self, _: Start, _: &serde_json::Value) -> Result<(), Error> {
        self.store = Some(self.place.open_to_write()?);
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let store = self.store.as_ref().ok_or_else(|| Error::failed("it has not been started"))?;
        // They are stored at once, so of those with one name only the last may be.
        let mut files = BTreeMap::new();
        for record in &call.records {
            match self.packer.pack(record) {
                Ok((name, _)) if self.clashes(&name) => {
                    out.reject(self.packer.reject(record, format!("`{name}` would be both a file and a folder")));
                }
                Ok((name, content)) => {
                    if self.receipts {
                        let values = vec![Value::Text(name.as_str().into()), Value::Integer(content.len() as i64)];
                        out.send(0, Record { key: record.key.clone(), values, ..*record });
                    }
                    files.insert(name, bytes::Bytes::from_owner(content));
                }
                Err(reject) => out.reject(reject),
            }
        }
        // It has worked before, so whatever is wrong now may pass.
        self.place.put(store, Vec::from_iter(files)).map_err(Error::unavailable)
    }
}
