use crate::Kind;

/// Why a model could not be set up, fitted or loaded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no model named `{0}`; choose from {known}", known = Kind::known().map(Kind::name).collect::<Vec<_>>().join(", "))]
    UnknownKind(String),
    #[error("`{name}` of model `{kind}` is {value}, but must be {allowed}")]
    Setting { kind: Kind, name: &'static str, value: String, allowed: String },
    #[error("training needs rows of two classes")]
    OneClass,
    #[error("training needs at least one row")]
    NoRows,
    #[error("there are {0} classes, but must be from 1 to {max}", max = crate::MAX_CLASSES)]
    Classes(usize),
    #[error("the label at index {row} is {label}, which its target does not allow")]
    Label { row: usize, label: f32 },
    #[error("the table has {0} feature columns, but must have from 1 to {max}", max = crate::examples::MAX_FEATURES)]
    Features(usize),
    #[error("the table has {rows} rows, but the {what} are for {found}")]
    Length { what: &'static str, rows: usize, found: usize },
    #[error("the weight at index {row} is {weight}, but must be finite and not negative")]
    Weight { row: usize, weight: f32 },
    #[error("validation needs at least two folds that hold rows")]
    TooFewFolds,
    #[error("the saved model is damaged")]
    Damaged,
    #[error("a model is already named `{0}`")]
    Taken(&'static str),
    #[error("model `{0}` failed: {1}")]
    Own(Kind, String),
    #[error("model `{0}` is not built in, and so has no ONNX form")]
    NoOnnx(Kind),
    #[error("the model cannot be used: {0}")]
    Portable(String),
    #[error("model `{0}` has no weights to average; choose `lr` or `mlp`")]
    NoWeights(Kind),
    #[error("the weights cannot be used: {0}")]
    Weights(&'static str),
    #[cfg(feature = "linfa")]
    #[error("{0}")]
    Linfa(String),
}
