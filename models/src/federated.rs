//! Federated averaging (McMahan and others, 2017): each party trains on from the average of all parties' weights.

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Examples, Model, Settings, Target,
    link::Link,
    lr::Lr,
    mlp::Mlp,
    model::{Body, Fitted},
    points::is_known,
    sample::Sample,
    scaler::Scaler,
    training::{checked_table, whole_sample},
};

/// On standardised features, training leaves no parameter anywhere near this size.
const LARGEST: f32 = 1e3;

/// What is told of one feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    /// The examples that have a value.
    pub count: u32,
    pub mean: f32,
    pub deviation: f32,
}

impl Moments {
    fn of(column: ArrayView1<f32>) -> Self {
        let known = column.iter().filter(|value| is_known(**value));
        Self::pooled(known.map(|&mean| Self { count: 1, mean, deviation: 0.0 }))
    }

    /// Those of all the parts' examples together.
    fn pooled(parts: impl Iterator<Item = Self> + Clone) -> Self {
        let count: f64 = parts.clone().map(|part| f64::from(part.count)).sum();
        let average = |term: &dyn Fn(Self) -> f64| {
            parts.clone().map(|part| f64::from(part.count) * term(part)).sum::<f64>() / count.max(1.0)
        };
        // Rounding to f32 gives a constant column its exact value as its mean, and so a deviation of exactly 0.
        let mean = average(&|part| part.mean.into()) as f32;
        let variance =
            average(&|part| f64::from(part.deviation).powi(2) + (f64::from(part.mean) - f64::from(mean)).powi(2));
        Self { count: count as u32, mean, deviation: (variance.sqrt() as f32).min(f32::MAX) }
    }
}

/// All that one party tells of its examples, or the average of several parties'.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weights {
    pub examples: u32,
    /// By feature.
    pub moments: Vec<Moments>,
    /// They apply to standardised features. With several classes, each has its own in turn.
    pub parameters: Vec<f32>,
}

impl Weights {
    /// Each part counts as its examples do. All must have passed the [`check`](Federation::check) of one federation.
    pub fn average(parts: &[&Self]) -> Option<Self> {
        let (first, examples) = (parts.first()?, parts.iter().map(|part| f64::from(part.examples)).sum::<f64>());
        let mean = |at: usize| {
            parts.iter().map(|part| f64::from(part.examples) * f64::from(part.parameters[at])).sum::<f64>() / examples
        };
        let pooled = |at: usize| Moments::pooled(parts.iter().map(|part| part.moments[at]));
        Some(Self {
            examples: examples as u32,
            moments: (0..first.moments.len()).map(pooled).collect(),
            parameters: (0..first.parameters.len()).map(|at| mean(at) as f32).collect(),
        })
    }

    /// Leaves out the moments of fewer values than this, which could give single readings away.
    #[must_use]
    pub fn hiding(mut self, fewest: u32) -> Self {
        self.moments.iter_mut().filter(|own| own.count < fewest).for_each(|own| *own = Moments::default());
        self
    }

    fn scaler(&self) -> Scaler {
        let scale = |own: &Moments| Some(own.deviation.recip()).filter(|scale| scale.is_finite()).unwrap_or(0.0);
        Scaler::new(self.moments.iter().map(|own| own.mean).collect(), self.moments.iter().map(scale).collect())
    }
}

/// What all parties must agree on.
#[derive(Clone, Debug)]
pub struct Federation {
    settings: Settings,
    features: usize,
    target: Target,
    /// The parameters before the first average. Networks that start apart cannot be averaged.
    start: Vec<f32>,
}

impl Federation {
    pub fn new(settings: Settings, features: usize, target: Target, seed: u64) -> Result<Self, Error> {
        settings.check()?;
        target.check()?;
        let head = match &settings {
            Settings::Lr(_) => vec![0.0; 1 + features],
            Settings::Mlp(own) => Mlp::start(own, features, seed),
            other => return Err(Error::NoWeights(other.kind())),
        };
        Ok(Self { settings, features, target, start: head.repeat(target.width()) })
    }

    /// Says why weights that came from elsewhere cannot be averaged or trained on from.
    pub fn check(&self, Weights { examples, moments, parameters }: &Weights) -> Result<(), Error> {
        let is_sound =
            |own: &Moments| own.count <= *examples && own.mean.is_finite() && (0.0..=f32::MAX).contains(&own.deviation);
        Err(Error::Weights(match () {
            () if (moments.len(), parameters.len()) != (self.features, self.start.len()) => {
                "they are for a model of another size"
            }
            () if *examples == 0 => "they come from no examples",
            () if !parameters.iter().all(|own| own.abs() <= LARGEST) => "one is not finite, or far too large",
            () if !moments.iter().all(is_sound) => "a feature's count, mean or deviation is impossible",
            () => return Ok(()),
        }))
    }

    /// Trains on from the `average`, with its scaling. Before the first, the examples give their own scaling.
    pub fn train(&self, average: Option<&Weights>, examples: &Examples, seed: u64) -> Result<(Model, Weights), Error> {
        let Self { ref settings, features, target, .. } = *self;
        average.map(|average| self.check(average)).transpose()?;
        if (examples.x.ncols(), examples.target) != (features, target) {
            return Err(Error::Weights("they are for other features or another target than the examples have"));
        }
        let table = checked_table(settings, examples)?;
        let mut sample = whole_sample(&table)?;
        let link = if target == Target::Number { sample.standardise() } else { Link::LogOdds };
        let moments = examples.x.columns().into_iter().map(Moments::of).collect();
        let own = Weights { examples: examples.x.nrows() as u32, moments, parameters: self.start.clone() };
        let from = average.unwrap_or(&own);

        let train = |sample: &Sample, start: &[f32]| {
            let scaled = (from.scaler(), from.scaler().apply(sample.points()));
            match settings {
                Settings::Lr(settings) => {
                    let lr = Lr::fit_from(start.iter().copied().map(f64::from).collect(), settings, sample, scaled);
                    Ok((lr.parameters(), Fitted::Lr(lr)))
                }
                Settings::Mlp(settings) => {
                    let mlp = Mlp::fit_from(start, settings, sample, scaled, seed);
                    Ok((mlp.parameters(), Fitted::Mlp(mlp)))
                }
                other => Err(Error::NoWeights(other.kind())),
            }
        };
        let head = |(class, start)| match target {
            Target::Classes(_) => train(&sample.against(class), start),
            _ => train(&sample, start),
        };
        let starts = from.parameters.chunks(self.start.len() / target.width());
        let (parameters, heads): (Vec<_>, _) = starts.enumerate().map(head).collect::<Result<_, _>>()?;
        let model = Model { kind: Some(settings.kind()), features, target, link, body: Body::Heads(heads) };
        let parameters = parameters.concat();
        if model.is_sound() {
            Ok((model, Weights { parameters, ..own }))
        } else {
            Err(Error::Weights("training diverged"))
        }
    }
}
