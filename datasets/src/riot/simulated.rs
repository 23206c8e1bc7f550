//! Simulated messages with the fields of RIoTBench's streams. Some values lie outside the suite's valid ranges.

use std::f64::consts::TAU;

use flow::{Seed, Span, Time};
use rand::RngExt;

use super::recording::Entry;
use super::{ORIGIN, Stream};

const SENSORS: u64 = 100;
const MESSAGES: u64 = 3000;
/// The share of readings that a faulty sensor spoils.
const FAULTS: f64 = 0.02;

/// One message in the making.
struct Draw {
    random: rand::rngs::Xoshiro256PlusPlus,
    entries: Vec<Entry>,
}

impl Draw {
    /// Roughly normal, with a standard deviation of 1.
    fn noise(&mut self) -> f64 {
        2.0 * (0..3).map(|_| self.random.random_range(-0.5..0.5)).sum::<f64>()
    }

    fn text(&mut self, name: &str, unit: &str, text: String) {
        self.entries.push(Entry { v: None, u: Some(unit.into()), n: name.into(), sv: Some(text) });
    }

    /// Like the suite, it puts numbers in quotes.
    fn exact(&mut self, name: &str, unit: &str, digits: i32, value: f64) -> f64 {
        let value = (value * 10f64.powi(digits)).round() / 10f64.powi(digits) + 0.0;
        self.entries.push(Entry { v: Some(value.to_string().into()), u: Some(unit.into()), n: name.into(), sv: None });
        value
    }

    /// Gives the true value, whatever the sensor reads.
    fn reading(&mut self, name: &str, unit: &str, digits: i32, mean: f64, spread: f64) -> f64 {
        let (value, is_spoilt) = (mean + spread * self.noise(), self.random.random_bool(FAULTS));
        self.exact(name, unit, digits, if is_spoilt { -20.0 } else { value });
        value
    }

    /// `own` is from 0 to 1, and the same for all of a sensor's messages. `wave` is from -1 to 1, and changes slowly.
    fn city(&mut self, own: f64, wave: f64) {
        self.exact("longitude", "lon", 6, 6.05 + 0.2 * own);
        self.exact("latitude", "lat", 6, 46.15 + 0.1 * (7.0 * own).fract());
        let warmth = self.reading("temperature", "Cel", 1, 5.0 + 20.0 * own + 5.0 * wave, 0.6);
        let humidity = self.reading("humidity", "per", 1, 75.0 - warmth, 5.0);
        let light = self.reading("light", "lx", 0, 9000.0 + 7000.0 * wave, 400.0);
        let dust = self.reading("dust", "pcs", 2, 700.0 + 2000.0 * (3.0 * own).fract(), 150.0);
        self.reading("airquality_raw", "raw", 0, 2.0 * warmth + 0.3 * humidity + light / 2000.0 + dust / 50.0, 5.0);
    }

    fn taxi(&mut self, own: f64, time: Time) {
        let distance = 0.5 + 4.0 * self.noise().powi(2);
        let seconds = (distance * (130.0 + 25.0 * self.noise()) / 60.0).ceil() * 60.0;
        self.text("hack_license", "string", format!("{:032X}", (own * 1e38) as u128));
        self.text(
            "pickup_datetime",
            "time",
            (time - Span::seconds(seconds as i64)).timestamp().strftime("%F %T").to_string(),
        );
        self.exact("trip_time_in_secs", "second", 0, seconds);
        self.exact("trip_distance", "mile", 2, distance);
        for (end, reach) in [("pickup", 0.02), ("dropoff", 0.01 * distance)] {
            for (axis, middle) in [("longitude", -73.97), ("latitude", 40.75)] {
                let place = middle + reach * self.noise();
                self.text(&format!("{end}_{axis}"), &axis[..3], format!("{place:.6}"));
            }
        }
        let (by_card, noise) = (self.random.random_bool(0.55), self.noise());
        self.text("payment_type", "string", if by_card { "CRD" } else { "CSH" }.into());
        let fare = self.exact("fare_amount", "dollar", 1, 2.5 + 2.0 * distance + seconds / 200.0 + 0.4 * noise);
        let extras = [
            ("surcharge", 0.5),
            ("mta_tax", 0.5),
            ("tip_amount", if by_card { 0.18 * fare } else { 0.0 }),
            ("tolls_amount", if distance > 10.0 { 4.8 } else { 0.0 }),
        ];
        let extras: f64 = extras.into_iter().map(|(name, amount)| self.exact(name, "dollar", 2, amount)).sum();
        self.exact("total_amount", "dollar", 2, fare + extras);
    }

    fn axes(&mut self, name: &str, unit: &str, means: [f64; 3], spread: f64) -> f64 {
        let axes = ["x", "y", "z"].into_iter().zip(means);
        axes.map(|(axis, mean)| self.reading(&format!("{name}_{axis}"), unit, 4, mean, spread) - mean).sum()
    }

    fn fit(&mut self, own: f64, wave: f64) {
        let effort = (2.0 * (wave + own + 1.0)).floor();
        let spread = 0.3 + 0.3 * effort;
        let shaking = self.axes("acc_chest", "m/s2", [-9.3, -0.3, 1.0], spread);
        self.reading("ecg_lead_1", "mV", 5, 0.1 * shaking, 0.1);
        self.reading("ecg_lead_2", "mV", 5, -0.05 * shaking, 0.1);
        for (limb, means) in [("ankle", [1.0, -9.6, -1.0]), ("arm", [-2.5, -6.0, 2.0])] {
            self.axes(&format!("acc_{limb}"), "m/s2", means, spread);
            self.axes(&format!("gyro_{limb}"), "deg/s", [0.0; 3], spread / 2.0);
            self.axes(&format!("magnetometer_{limb}"), "tesla", [0.3; 3], spread);
        }
        self.exact("label", "number", 0, effort);
    }
}

/// Each with its time, and with its sensor's name apart from its other entries.
pub fn messages(stream: Stream, seed: Seed) -> impl Iterator<Item = (Time, (String, Vec<Entry>))> {
    let seed = seed.named(stream.names().0);
    let mut draw = Draw { random: crate::simulator::random(seed), entries: Vec::new() };
    (0..MESSAGES).map(move |number| {
        let sensor = if number < SENSORS { number } else { draw.random.random_range(0..SENSORS) };
        let own = seed.numbered(sensor).0 as f64 / u64::MAX as f64;
        let (wave, time) = ((TAU * number as f64 / MESSAGES as f64).sin(), ORIGIN + Span::seconds(number as i64));
        match stream {
            Stream::City => draw.city(own, wave),
            Stream::Taxi => draw.taxi(own, time),
            Stream::Fit => draw.fit(own, wave),
            Stream::Grid => _ = draw.reading("energyconsumed", "kWh", 3, (6.0 + 18.0 * own) * (1.0 + wave / 2.0), 0.7),
        }
        (time, (format!("simulated-{}", sensor + 1), std::mem::take(&mut draw.entries)))
    })
}
