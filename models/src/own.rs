//! Kinds of model that a program adds to the built-in ones.

use std::{
    fmt,
    sync::{Arc, PoisonError, RwLock},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Examples, Kind};

pub type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// From a row, with NaN for a missing value, to a prediction as [`Target`](crate::Target) describes it.
///
/// A number that is out of range is brought into it, and one that is absent or NaN counts as undecided.
pub type Predict = Box<dyn Fn(&[f32]) -> Vec<f32> + Send + Sync>;

/// A kind of model of your own. Validation, storage and serving are those of the built-in kinds.
#[derive(Debug)]
pub struct OwnModel {
    pub name: &'static str,
    /// Learns from rows whose labels differ. The same rows and seed must give the same bytes.
    pub fit: fn(examples: &Examples, seed: u64) -> Fallible<Vec<u8>>,
    /// Reads what `fit` wrote.
    pub load: fn(bytes: &[u8]) -> Fallible<Predict>,
}

/// Global, because a saved model finds its kind while serde reads it, where nothing can be passed in.
static REGISTERED: RwLock<Vec<&OwnModel>> = RwLock::new(Vec::new());

impl OwnModel {
    /// Makes the kind known by its name for as long as the process lasts.
    pub fn register(self) -> Result<Kind, Error> {
        if self.name.parse::<Kind>().is_ok() {
            return Err(Error::Taken(self.name));
        }
        let own = Box::leak(Box::new(self));
        REGISTERED.write().unwrap_or_else(PoisonError::into_inner).push(own);
        Ok(Kind::Own(own))
    }

    pub(crate) fn registered() -> Vec<&'static Self> {
        REGISTERED.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn failure(&'static self, cause: impl ToString) -> Error {
        Error::Own(Kind::Own(self), cause.to_string())
    }
}

impl PartialEq for OwnModel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Serialize for OwnModel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for &'static OwnModel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let own = OwnModel::registered().into_iter().find(|own| own.name == name);
        own.ok_or_else(|| de::Error::custom(Error::UnknownKind(name)))
    }
}

/// A fitted model of such a kind.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Saved")]
pub(crate) struct Loaded {
    own: &'static OwnModel,
    bytes: Vec<u8>,
    #[serde(skip)]
    predict: Arc<Predict>,
}

#[derive(Deserialize)]
struct Saved {
    own: &'static OwnModel,
    bytes: Vec<u8>,
}

impl TryFrom<Saved> for Loaded {
    type Error = Error;

    fn try_from(Saved { own, bytes }: Saved) -> Result<Self, Error> {
        Ok(Self { own, predict: (own.load)(&bytes).map_err(|cause| own.failure(cause))?.into(), bytes })
    }
}

impl Loaded {
    pub fn fit(own: &'static OwnModel, examples: &Examples, seed: u64) -> Result<Self, Error> {
        Saved { own, bytes: (own.fit)(examples, seed).map_err(|cause| own.failure(cause))? }.try_into()
    }

    pub fn kind(&self) -> Kind {
        Kind::Own(self.own)
    }

    pub fn predict(&self, row: &[f32], outputs: &mut [f32]) {
        let mut given = (self.predict)(row).into_iter();
        outputs.fill_with(|| given.next().unwrap_or(f32::NAN));
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {} bytes", self.own.name, self.bytes.len())
    }
}
