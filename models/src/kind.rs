use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// A family of classifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Logistic regression.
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
}

impl Kind {
    pub const ALL: [Self; 7] = [Self::Lr, Self::Svm, Self::Knn, Self::Tree, Self::Forest, Self::Mlp, Self::Boost];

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
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| Error::UnknownKind(name.to_owned()))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
