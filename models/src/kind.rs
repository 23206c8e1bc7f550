use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, OwnModel};

/// A family of models.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Logistic regression, or ridge regression for a number.
    Lr,
    /// Support vector machine with a radial basis kernel.
    Svm,
    /// Nearest neighbours.
    Knn,
    /// Decision tree.
    Tree,
    /// Random forest.
    Forest,
    /// Neural network with one hidden layer.
    Mlp,
    /// Gradient-boosted trees.
    Boost,
    /// One that the program has registered.
    Own(&'static OwnModel),
}

impl Kind {
    /// The built-in kinds.
    pub const ALL: [Self; 7] = [Self::Lr, Self::Svm, Self::Knn, Self::Tree, Self::Forest, Self::Mlp, Self::Boost];

    /// The built-in kinds, and then those that were [registered](OwnModel::register).
    pub fn known() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain(OwnModel::registered().into_iter().map(Self::Own))
    }

    /// The name that users write.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lr => "lr",
            Self::Svm => "svm",
            Self::Knn => "knn",
            Self::Tree => "tree",
            Self::Forest => "forest",
            Self::Mlp => "mlp",
            Self::Boost => "boost",
            Self::Own(own) => own.name,
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::known().find(|kind| kind.name() == name).ok_or_else(|| Error::UnknownKind(name.to_owned()))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
