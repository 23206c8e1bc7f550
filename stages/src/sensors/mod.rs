//! The kinds that parse, clean and sum up sensors' messages.

mod annotate;
mod bloom;
mod decode;
mod distinct;
mod interpolate;
mod kalman;
mod moment;
pub(crate) mod parsing;
mod range;
mod senml;
pub(crate) mod series;
mod sketch;
mod subject;
mod to_senml;
mod trend;
mod xml;
mod zip;

use flow::plan::Kind;

pub const KINDS: [Kind; 13] = [
    Kind::of::<senml::Senml>(),
    Kind::of::<to_senml::ToSenml>(),
    Kind::of::<xml::Xml>(),
    Kind::of::<decode::Decode>(),
    Kind::of::<range::Range>(),
    Kind::of::<bloom::Bloom>(),
    Kind::of::<annotate::Annotate>(),
    Kind::of::<interpolate::Interpolate>(),
    Kind::of::<kalman::Kalman>(),
    Kind::of::<trend::Trend>(),
    Kind::of::<distinct::Distinct>(),
    Kind::of::<moment::Moment>(),
    Kind::of::<zip::Zip>(),
];
