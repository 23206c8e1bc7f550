use std::{fmt::Display, ops::RangeInclusive};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Error, Kind, OwnModel};

/// Settings of logistic and ridge regression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LrSettings {
    /// Inverse strength of the L2 penalty: smaller values give smaller coefficients.
    pub c: f32,
    /// Most steps of the optimiser.
    pub iterations: usize,
    /// Training stops when no slope of the mean loss is steeper than this.
    pub tolerance: f32,
}

impl Default for LrSettings {
    fn default() -> Self {
        Self { c: 1.0, iterations: 100, tolerance: 1e-4 }
    }
}

/// Settings of the support vector machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SvmSettings {
    /// Cost of a row on the wrong side of the margin: larger values follow the rows more closely.
    pub c: f32,
    /// The kernel is `exp(-gamma * distance²)` on standardised rows. Unset: one over the number of columns that vary.
    pub gamma: Option<f32>,
    /// Training stops when no pair of rows breaks the optimality conditions by more than this.
    pub tolerance: f32,
    /// For a number, the error that costs nothing, in standard deviations of the labels.
    pub epsilon: f32,
}

impl Default for SvmSettings {
    fn default() -> Self {
        Self { c: 1.0, gamma: None, tolerance: 0.01, epsilon: 0.1 }
    }
}

/// Settings of nearest neighbours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KnnSettings {
    /// Number of rows that vote.
    pub k: usize,
    /// Most by which the odds of the rarer class are multiplied among equal rows that compete for the last votes.
    pub tie_favour: f32,
}

impl Default for KnnSettings {
    fn default() -> Self {
        Self { k: 5, tie_favour: 2.0 }
    }
}

/// Settings of the decision tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TreeSettings {
    /// Most splits from the root to a leaf. Unset: no limit.
    pub depth: Option<usize>,
    /// Fewest rows in a leaf.
    pub min_leaf: usize,
    /// Most ranges into which a column's values are grouped.
    pub bins: usize,
}

impl Default for TreeSettings {
    fn default() -> Self {
        Self { depth: None, min_leaf: 1, bins: MAX_BINS }
    }
}

/// Settings of the random forest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ForestSettings {
    /// Number of trees.
    pub trees: usize,
    /// Most splits from the root to a leaf. Unset: no limit.
    pub depth: Option<usize>,
    /// Fewest rows in a leaf.
    pub min_leaf: usize,
    /// Share of the columns tried at each split. Unset: the square root of their number, or a third for a number.
    pub feature_share: Option<f32>,
    /// Most ranges into which a column's values are grouped.
    pub bins: usize,
}

impl Default for ForestSettings {
    fn default() -> Self {
        Self { trees: 100, depth: None, min_leaf: 1, feature_share: None, bins: 255 }
    }
}

/// Settings of the neural network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MlpSettings {
    /// Number of hidden units.
    pub hidden: usize,
    /// Most passes over the rows.
    pub epochs: usize,
    /// Rows per step.
    pub batch: usize,
    /// Step size of the Adam optimiser.
    pub learning_rate: f32,
    /// Strength of the L2 penalty.
    pub l2: f32,
    /// A pass counts as progress when it lowers the mean loss by at least this.
    pub tolerance: f32,
    /// Training winds down after this many passes in a row that make no progress or that overfit.
    pub patience: usize,
    /// How far the loss is weighted towards the rarer class: 0 is not at all, and 1 gives both classes equal weight.
    pub balance: f32,
}

impl Default for MlpSettings {
    fn default() -> Self {
        Self {
            hidden: 100,
            epochs: 60,
            batch: 192,
            learning_rate: 0.008,
            l2: 1e-4,
            tolerance: 3e-4,
            patience: 5,
            balance: 0.1,
        }
    }
}

/// Settings of gradient-boosted trees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BoostSettings {
    /// Number of trees.
    pub trees: usize,
    /// Share of each tree's correction that is applied.
    pub learning_rate: f32,
    /// Most leaves in a tree.
    pub leaves: usize,
    /// Most splits from the root to a leaf. Unset: no limit.
    pub depth: Option<usize>,
    /// Fewest rows in a leaf.
    pub min_leaf: usize,
    /// Strength of the L2 penalty on the values of leaves.
    pub l2: f32,
    /// Share of the columns that each tree may use.
    pub feature_share: f32,
    /// Share of the distinct rows from which each tree learns.
    pub row_share: f32,
    /// Most ranges into which a column's values are grouped.
    pub bins: usize,
}

impl Default for BoostSettings {
    fn default() -> Self {
        Self {
            trees: 100,
            learning_rate: 0.1,
            leaves: 31,
            depth: None,
            min_leaf: 20,
            l2: 0.0,
            feature_share: 1.0,
            row_share: 1.0,
            bins: 63,
        }
    }
}

/// With the bin for missing values, this fills a two-level bitmap of 64-bit words.
pub(crate) const MAX_BINS: usize = 64 * 64 - 1;
pub(crate) const NEIGHBOURS: RangeInclusive<usize> = 1..=10_000;
const BINS: RangeInclusive<usize> = 2..=MAX_BINS;
const COUNT: RangeInclusive<usize> = 1..=100_000;
const SCALE: RangeInclusive<f32> = 1e-6..=1e6;
const PENALTY: RangeInclusive<f32> = 0.0..=1e6;
const SHARE: RangeInclusive<f32> = 1e-6..=1.0;

/// A kind of model with its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Settings {
    Lr(LrSettings),
    Svm(SvmSettings),
    Knn(KnnSettings),
    Tree(TreeSettings),
    Forest(ForestSettings),
    Mlp(MlpSettings),
    Boost(BoostSettings),
    Own(&'static OwnModel),
}

impl Settings {
    /// The defaults of `kind`.
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Lr => Self::Lr(LrSettings::default()),
            Kind::Svm => Self::Svm(SvmSettings::default()),
            Kind::Knn => Self::Knn(KnnSettings::default()),
            Kind::Tree => Self::Tree(TreeSettings::default()),
            Kind::Forest => Self::Forest(ForestSettings::default()),
            Kind::Mlp => Self::Mlp(MlpSettings::default()),
            Kind::Boost => Self::Boost(BoostSettings::default()),
            Kind::Own(own) => Self::Own(own),
        }
    }

    /// Reads a table of settings for `kind`. Their ranges are left to [`check`](Self::check).
    pub fn read<'de, D: Deserializer<'de>>(kind: Kind, table: D) -> Result<Self, D::Error> {
        match kind {
            Kind::Lr => LrSettings::deserialize(table).map(Self::Lr),
            Kind::Svm => SvmSettings::deserialize(table).map(Self::Svm),
            Kind::Knn => KnnSettings::deserialize(table).map(Self::Knn),
            Kind::Tree => TreeSettings::deserialize(table).map(Self::Tree),
            Kind::Forest => ForestSettings::deserialize(table).map(Self::Forest),
            Kind::Mlp => MlpSettings::deserialize(table).map(Self::Mlp),
            Kind::Boost => BoostSettings::deserialize(table).map(Self::Boost),
            Kind::Own(_) => Err(de::Error::custom(format!("model `{kind}` has no settings"))),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Lr(_) => Kind::Lr,
            Self::Svm(_) => Kind::Svm,
            Self::Knn(_) => Kind::Knn,
            Self::Tree(_) => Kind::Tree,
            Self::Forest(_) => Kind::Forest,
            Self::Mlp(_) => Kind::Mlp,
            Self::Boost(_) => Kind::Boost,
            Self::Own(own) => Kind::Own(own),
        }
    }

    /// Reports the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        match self {
            Self::Lr(lr) => {
                self.within("c", lr.c, SCALE)?;
                self.within("iterations", lr.iterations, COUNT)?;
                self.within("tolerance", lr.tolerance, 0.0..=1.0)
            }
            Self::Svm(svm) => {
                self.within("c", svm.c, SCALE)?;
                self.within("gamma", svm.gamma, SCALE)?;
                self.within("epsilon", svm.epsilon, 0.0..=10.0)?;
                self.within("tolerance", svm.tolerance, 1e-5..=1.0)
            }
            Self::Knn(knn) => {
                self.within("k", knn.k, NEIGHBOURS)?;
                self.within("tie_favour", knn.tie_favour, 1.0..=1e6)
            }
            Self::Tree(tree) => self.check_growth(tree.depth, tree.min_leaf, tree.bins),
            Self::Forest(forest) => {
                self.within("trees", forest.trees, COUNT)?;
                self.within("feature_share", forest.feature_share, SHARE)?;
                self.check_growth(forest.depth, forest.min_leaf, forest.bins)
            }
            Self::Mlp(mlp) => {
                self.within("hidden", mlp.hidden, 1..=10_000)?;
                self.within("epochs", mlp.epochs, COUNT)?;
                self.within("batch", mlp.batch, COUNT)?;
                self.within("learning_rate", mlp.learning_rate, SHARE)?;
                self.within("l2", mlp.l2, PENALTY)?;
                self.within("tolerance", mlp.tolerance, 0.0..=1.0)?;
                self.within("patience", mlp.patience, COUNT)?;
                self.within("balance", mlp.balance, 0.0..=1.0)
            }
            Self::Boost(boost) => {
                self.within("trees", boost.trees, COUNT)?;
                self.within("learning_rate", boost.learning_rate, SHARE)?;
                self.within("leaves", boost.leaves, 2..=1024)?;
                self.within("l2", boost.l2, PENALTY)?;
                self.within("feature_share", boost.feature_share, SHARE)?;
                self.within("row_share", boost.row_share, SHARE)?;
                self.check_growth(boost.depth, boost.min_leaf, boost.bins)
            }
            Self::Own(_) => Ok(()),
        }
    }

    fn check_growth(&self, depth: Option<usize>, min_leaf: usize, bins: usize) -> Result<(), Error> {
        self.within("depth", depth, COUNT)?;
        self.within("min_leaf", min_leaf, COUNT)?;
        self.within("bins", bins, BINS)
    }

    fn within<T: PartialOrd + Display>(
        &self,
        name: &'static str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Result<(), Error> {
        match value.into() {
            Some(value) if !range.contains(&value) => {
                let allowed = format!("from {} to {}", range.start(), range.end());
                Err(Error::Setting { kind: self.kind(), name, value: value.to_string(), allowed })
            }
            _ => Ok(()),
        }
    }
}
