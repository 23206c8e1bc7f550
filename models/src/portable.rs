//! A form in which another program hands over a model.

use serde::Deserialize;

use crate::{
    Error, Model, Target,
    dense::{Dense, Layer},
    link::Link,
    model::{Body, Fitted},
    scaler::Scaler,
    trees::Imported,
};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Named {
    #[default]
    Identity,
    Logistic,
    Softmax,
}

/// Dense layers or a sum of trees, usually read from JSON. `docs/models.md` describes the keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Portable {
    #[serde(default)]
    link: Named,
    fill: Option<Vec<f32>>,
    mean: Option<Vec<f32>>,
    scale: Option<Vec<f32>>,
    #[serde(default)]
    layers: Vec<Layer>,
    base: Option<Vec<f32>>,
    trees: Option<Vec<Imported>>,
}

fn sized(key: &str, list: &Option<Vec<f32>>, length: usize, default: f32) -> Result<Vec<f32>, String> {
    match list {
        Some(list) if list.len() != length => Err(format!("`{key}` has length {}, but needs {length}", list.len())),
        _ => Ok(list.clone().unwrap_or_else(|| vec![default; length])),
    }
}

impl Portable {
    /// The model, if it is whole and predicts `target` from this many `features`.
    pub fn check(&self, features: usize, target: Target) -> Result<Model, Error> {
        target.check()?;
        let link = match self.link {
            Named::Identity => Link::identity(target),
            Named::Logistic => Link::LogOdds,
            Named::Softmax => Link::Softmax,
        };
        if !link.suits(target) {
            return Err(Error::Portable("its `link` does not suit the target".into()));
        }
        let body = Body::Heads(self.heads(features, target.width()).map_err(Error::Portable)?);
        let model = Some(Model { kind: None, features, target, link, body }).filter(Model::is_sound);
        model.ok_or_else(|| Error::Portable("a number is too large, or a `scale` is 0".into()))
    }

    fn heads(&self, features: usize, outputs: usize) -> Result<Vec<Fitted>, String> {
        let (fill, means) = (sized("fill", &self.fill, features, 0.0)?, sized("mean", &self.mean, features, 0.0)?);
        match (self.layers.split_last(), &self.trees) {
            (Some((last, hidden)), None) if self.base.is_none() => {
                let width = self.layers.iter().enumerate().try_fold(features, |inputs, (at, layer)| {
                    let needs =
                        || format!("layer {at} needs {inputs} rows of finite `weights`, each as long as `biases`");
                    layer.outputs(inputs).ok_or_else(needs)
                })?;
                if width != outputs {
                    return Err(format!("the last layer has {width} outputs, but needs {outputs}"));
                }
                let scales = sized("scale", &self.scale, features, 1.0)?.into_iter().map(f32::recip).collect();
                let fill = if self.fill.is_some() { fill } else { means.clone() };
                let dense = Dense { fill, scaler: Scaler::new(means, scales), layers: Vec::new() };
                let head = |output| Dense { layers: [hidden, &[last.only(output)]].concat(), ..dense.clone() };
                Ok((0..outputs).map(head).map(Fitted::Dense).collect())
            }
            (None, Some(trees)) if self.mean.is_none() && self.scale.is_none() => {
                let fill: Vec<_> = fill.into_iter().map(|fill| self.fill.is_some().then_some(fill)).collect();
                let head = |(output, prior)| Imported::sum(trees, prior, output, outputs, &fill).map(Fitted::Boost);
                sized("base", &self.base, outputs, 0.0)?.into_iter().enumerate().map(head).collect()
            }
            _ => Err("it needs either `layers`, with any `mean` and `scale`, or `trees`, with any `base`".into()),
        }
    }
}
