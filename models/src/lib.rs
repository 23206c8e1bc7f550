//! Seven kinds of model for two classes, several or a number, with cross-validation, metrics and export to ONNX.
//!
//! The same examples, settings and seed give the same model on any number of threads. Whatever a model learns about
//! its columns (scales, fill values, bins) comes from its own training rows, so out-of-fold scores are out of sample.
//!
//! ```
//! use mlflow_iot_models::{Examples, Kind, Settings, fit};
//!
//! let co2 = ndarray::array![[410.0], [430.0], [f32::NAN], [880.0], [940.0]];
//! let examples = Examples::new(co2, vec![false, false, false, true, true]);
//! let model = fit(&Settings::new(Kind::Tree), &examples, 42)?;
//! assert!(model.probability(&[900.0]) > 0.5);
//! # Ok::<(), mlflow_iot_models::Error>(())
//! ```

mod confusion;
mod dense;
mod error;
mod examples;
pub mod federated;
mod folds;
mod kind;
mod knn;
mod lbfgs;
#[cfg(feature = "linfa")]
mod linfa_traits;
mod link;
mod loss;
mod lr;
mod mlp;
mod model;
pub mod onnx;
mod own;
mod points;
mod portable;
mod sample;
mod scaler;
mod scores;
mod settings;
mod svm;
mod training;
mod trees;
mod vector;

pub use confusion::Confusion;
pub use error::Error;
pub use examples::{Examples, MAX_CLASSES, Target};
pub use folds::Folds;
pub use kind::Kind;
pub use model::Model;
pub use own::{Fallible, OwnModel, Predict};
pub use portable::Portable;
pub use scores::{ClassCounts, Residuals, Scorecard};
pub use settings::{
    BoostSettings, ForestSettings, KnnSettings, LrSettings, MlpSettings, Settings, SvmSettings, TreeSettings,
};
pub use training::{cross_validate, fit, validate_and_fit};

/// A named algorithm, because `rand`'s default generators may change between versions and platforms.
type Random = rand::rngs::Xoshiro256PlusPlus;
