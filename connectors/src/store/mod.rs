//! Object stores: a folder, S3 or Azure, with files by time partition.

mod blob_lookup;
mod blob_sink;
#[cfg(feature = "cloud")]
mod cloud;
mod follower;
mod objects;
mod partition;
mod sink;
mod source;

use std::path::PathBuf;
use std::sync::Arc;

use flow::Error;
use flow::plan::{Fault, Kind, Site};
use futures_util::{StreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const KINDS: [Kind; 4] = [
    Kind::of::<source::StoreSource>(),
    Kind::of::<sink::StoreSink>(),
    Kind::of::<blob_lookup::BlobLookup>(),
    Kind::of::<blob_sink::BlobSink>(),
];

/// An empty file that shows at the start whether the store can be written. Readers pass over names like it.
const PROBE: &str = "_mlflow-iot";
const PARALLEL_REQUESTS: usize = 8;

/// The keys are always given here, and never looked for anywhere else.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct S3 {
    access_key_id: String,
    secret_access_key: String,
    /// For temporary keys.
    session_token: Option<String>,
    /// `"us-east-1"` by default.
    region: Option<String>,
    /// The address of a server other than Amazon's, such as `"http://nas:8333"`.
    endpoint: Option<String>,
}

/// The key is always given here, and never looked for anywhere else.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Azure {
    /// The name of the storage account.
    account: String,
    access_key: String,
    /// The account's address on a server other than Microsoft's.
    endpoint: Option<String>,
}

#[cfg_attr(not(feature = "cloud"), expect(dead_code, reason = "the settings are checked all the same"))]
enum Home {
    Folder(PathBuf),
    /// With the bucket.
    S3(String, S3),
    /// With the container.
    Azure(String, Azure),
}

/// Where a stage's files are.
struct Place {
    url: String,
    home: Home,
    prefix: Path,
}

/// A place that is being used.
struct Store {
    objects: Arc<dyn ObjectStore>,
    runtime: tokio::runtime::Runtime,
}

fn is_address(endpoint: &str) -> bool {
    url::Url::parse(endpoint).is_ok_and(|url| {
        ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.query().is_none()
    })
}

impl Place {
    fn new(url: String, s3: Option<S3>, azure: Option<Azure>, site: &Site) -> Result<Self, Fault> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("file", &url));
        let (bucket, prefix) = if scheme == "file" { ("", "") } else { rest.split_once('/').unwrap_or((rest, "")) };
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|own| own.is_ascii_alphanumeric() || "-._".contains(own));
        let form = "a folder, \"s3://BUCKET/PREFIX\" or \"az://CONTAINER/PREFIX\"";
        let is_sound =
            if scheme == "file" { !rest.is_empty() } else { ["s3", "az"].contains(&scheme) && is_name(bucket) };
        let prefix = Path::parse(prefix).ok().filter(|_| is_sound);
        let prefix = prefix.ok_or_else(|| Fault::at(&["url"], format!("`url` must be {form}")))?;
        Fault::unless(s3.is_none() || scheme == "s3", "s3", "left out unless `url` starts with s3://")?;
        Fault::unless(azure.is_none() || scheme == "az", "azure", "left out unless `url` starts with az://")?;
        let missing =
            |keys| Fault::at(&["url"], format!("this store needs {keys}")).hint("keys are never looked for elsewhere");
        let check = |table, endpoint: &Option<String>, are_filled: bool| match endpoint
            .as_deref()
            .is_none_or(is_address)
        {
            false => Err(Fault::at(&[table, "endpoint"], "`endpoint` must be an address such as \"https://nas:8333\"")),
            true => Fault::unless(
                are_filled,
                table,
                "given with keys and names that are not empty, and have no spaces or accents",
            ),
        };
        let is_key = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        let home = match scheme {
            "s3" => {
                let s3 = s3.ok_or_else(|| missing("`s3.access_key_id` and `s3.secret_access_key`"))?;
                let are_keys =
                    [&s3.access_key_id, &s3.secret_access_key].into_iter().chain(&s3.session_token).all(is_key);
                check("s3", &s3.endpoint, are_keys && s3.region.as_deref().is_none_or(is_name))?;
                Home::S3(bucket.into(), s3)
            }
            "az" => {
                let azure = azure.ok_or_else(|| missing("`azure.account` and `azure.access_key`"))?;
                check("azure", &azure.endpoint, is_name(&azure.account) && is_key(&azure.access_key))?;
                Home::Azure(bucket.into(), azure)
            }
            _ => Home::Folder(site.path(rest)),
        };
        if !cfg!(feature = "cloud") && scheme != "file" {
            return Err(Fault::needs_feature(&["url"], "a store in S3 or Azure", "cloud"));
        }
        Ok(Self { url, home, prefix })
    }

    fn open(&self) -> Result<Store, Error> {
        let objects: object_store::Result<Arc<dyn ObjectStore>> = match &self.home {
            Home::Folder(folder) => {
                LocalFileSystem::new_with_prefix(folder).map(|own| Arc::new(own.with_fsync(true)) as _)
            }
            #[cfg(feature = "cloud")]
            Home::S3(bucket, keys) => cloud::s3(bucket, keys),
            #[cfg(feature = "cloud")]
            Home::Azure(container, keys) => cloud::azure(container, keys),
            #[cfg(not(feature = "cloud"))]
            _ => return Err(Error::failed("this build has no S3 or Azure")),
        };
        let runtime = crate::runtime()?;
        Ok(Store { objects: objects.map_err(|cause| self.trouble(cause))?, runtime })
    }

    /// Opens it, and makes a folder that is missing.
    fn make(&self) -> Result<Store, Error> {
        if let Home::Folder(folder) = &self.home {
            let made = std::fs::create_dir_all(folder);
            made.map_err(|cause| Error::failed(format!("cannot use {}: {cause}", folder.display())))?;
        }
        self.open()
    }

    /// Also shows that it can be written.
    fn open_to_write(&self) -> Result<Store, Error> {
        let store = self.make()?;
        self.put(&store, vec![(PROBE.into(), Vec::new())]).map(|()| store)
    }

    fn path(&self, name: &str) -> Result<Path, Error> {
        Path::parse(format!("{}/{name}", self.prefix)).map_err(Error::failed)
    }

    fn put(&self, store: &Store, files: Vec<(String, impl Into<PutPayload>)>) -> Result<(), Error> {
        let put = async |(name, content): (String, PutPayload)| {
            if let Home::Folder(folder) = &self.home
                && name != PROBE
            {
                // The draft that a crash may have left. That of the probe may be another stage's.
                let _ = std::fs::remove_file(folder.join(format!("{name}#1")));
            }
            store.objects.put(&self.path(&name)?, content).await.map(drop).map_err(|cause| self.trouble(cause))
        };
        let all = stream::iter(files).map(|(name, content)| put((name, content.into())));
        store.runtime.block_on(all.buffer_unordered(PARALLEL_REQUESTS).collect::<Vec<_>>()).into_iter().collect()
    }

    /// A server that is down or overloaded is worth waiting for.
    fn trouble(&self, error: object_store::Error) -> Error {
        #[cfg(feature = "cloud")]
        if let Some(error) = cloud::trouble(&self.url, &error) {
            return error;
        }
        Error::failed(format!("cannot use {}: {error}", self.url))
    }
}
