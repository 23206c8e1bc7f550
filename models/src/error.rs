use crate::Kind;

/// Why a model could not be set up, fitted or loaded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no model named `{0}`; choose from lr, svm, knn, tree, forest, mlp and boost")]
    UnknownKind(String),
    #[error("`{name}` of model `{kind}` is {value}, but must be {allowed}")]
    Setting { kind: Kind, name: &'static str, value: String, allowed: String },
    #[error("training needs rows of both classes")]
    OneClass,
    #[error("the table has {0} feature columns, but must have from 1 to {max}", max = crate::examples::MAX_FEATURES)]
    Features(usize),
    #[error("the table has {rows} rows, but the {what} are for {found}")]
    Length { what: &'static str, rows: usize, found: usize },
    #[error("the weight at index {row} is {weight}, but must be finite and not negative")]
    Weight { row: usize, weight: f32 },
    #[error("validation needs at least two folds that hold rows")]
    TooFewFolds,
    #[error("the saved `{0}` model is damaged")]
    Damaged(Kind),
    #[cfg(feature = "linfa")]
    #[error("{0}")]
    Linfa(String),
}
