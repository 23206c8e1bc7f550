//! Whether two transports differ by more than their noise.

use serde::Serialize;

/// The 97.5th percentile of Student's t, from 1 degree of freedom on. Later ones are a little lower than the last.
const T: [f64; 14] =
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145];

#[derive(Debug, PartialEq, Serialize)]
pub struct Spread {
    pub mean: f64,
    /// The standard deviation between repeats.
    pub deviation: Option<f64>,
}

impl Spread {
    fn of(samples: &[f64]) -> Self {
        let (count, mean) = (samples.len() as f64, samples.iter().sum::<f64>() / samples.len() as f64);
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Self { mean, deviation: (samples.len() > 1).then(|| variance.sqrt()) }
    }
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub figure: String,
    pub zenoh: Spread,
    pub mqtt: Spread,
    /// MQTT's mean less Zenoh's.
    pub difference: f64,
    /// Half the width of its 95% interval, from the differences within each repeat.
    pub margin: Option<f64>,
    /// `zenoh`, `mqtt`, `tie`, or `unknown` after one repeat.
    pub lower: &'static str,
}

impl Difference {
    pub fn of(figure: String, zenoh: &[f64], mqtt: &[f64]) -> Self {
        let Spread { mean, deviation } =
            Spread::of(&mqtt.iter().zip(zenoh).map(|(mqtt, zenoh)| mqtt - zenoh).collect::<Vec<_>>());
        let margin =
            deviation.map(|deviation| T[(zenoh.len() - 2).min(T.len() - 1)] * deviation / (zenoh.len() as f64).sqrt());
        let lower = match margin {
            Some(margin) if mean > margin => "zenoh",
            Some(margin) if mean < -margin => "mqtt",
            Some(_) => "tie",
            None => "unknown",
        };
        Self { figure, zenoh: Spread::of(zenoh), mqtt: Spread::of(mqtt), difference: mean, margin, lower }
    }

    pub const HEADINGS: [&str; 5] = ["figure", ">Zenoh", ">MQTT", ">MQTT − Zenoh", "lower"];

    pub fn cells(&self) -> Vec<String> {
        let digits = (2.0 - self.zenoh.mean.max(self.mqtt.mean).log10().floor()).clamp(0.0, 3.0) as usize;
        let with = |value: f64, spread: Option<f64>| {
            format!("{value:.digits$}{}", spread.map_or(String::new(), |spread| format!(" ± {spread:.digits$}")))
        };
        let [zenoh, mqtt] = [&self.zenoh, &self.mqtt].map(|spread| with(spread.mean, spread.deviation));
        vec![self.figure.clone(), zenoh, mqtt, with(self.difference, self.margin), self.lower.into()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_within_the_noise_is_a_tie() {
        let lower = |mqtt: &[f64]| Difference::of(String::new(), &[10.0, 20.0, 30.0][..mqtt.len()], mqtt).lower;
        assert_eq!([lower(&[11.0, 21.2, 30.9]), lower(&[8.0, 18.1, 27.9])], ["zenoh", "mqtt"]);
        assert_eq!([lower(&[16.0, 21.0, 32.0]), lower(&[99.0]), lower(&[10.0, 20.0])], ["tie", "unknown", "tie"]);
        // The differences are 1, 2 and 3, so the standard error is the root of a third.
        let margin = Difference::of(String::new(), &[0.0; 3], &[1.0, 2.0, 3.0]).margin.unwrap();
        assert!((margin - 4.303 / 3f64.sqrt()).abs() < 1e-9);
    }
}
