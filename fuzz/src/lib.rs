//! Feeds arbitrary bytes to each decoder, and uses whatever it accepts. Nothing may panic or hang.
//!
//! Checksums and compression are added here, since a fuzzer would never get past them.

use std::convert::Infallible;
use std::time::Duration;

use flow::format::{Format, HEADER};
use flow::link::{Entry, Frame, Log, Receiver, Sender};
use flow::{Schema, Time, Type, batch};
use stages::{Example, SavedModel, Serving};

pub type Decoder = fn(&[u8]);

#[cfg(feature = "libfuzzer-sys")]
pub use libfuzzer_sys::fuzz_target;

pub const DECODERS: [(&str, Decoder); 3] = [("frames", frames), ("log", log), ("model", model)];

fn sealed(magic: &[u8; 4], body: &[u8]) -> Vec<u8> {
    let header =
        [&magic[..], &[1, 0], &(body.len() as u32).to_le_bytes(), &crc32fast::hash(body).to_le_bytes()].concat();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), body].concat()
}

/// Ten entries of two records.
struct Short;

impl Log for Short {
    type Error = Infallible;

    fn head(&self) -> (u64, Time) {
        (20, Time(0))
    }

    fn entry(&mut self, record: u64) -> Result<Entry, Infallible> {
        assert!(record < 20);
        Ok(Entry { first: record / 2 * 2, count: 2, bytes: vec![0; 9] })
    }
}

/// Frames, each after a byte with its length, for both ends of a link.
fn frames(mut bytes: &[u8]) {
    let (mut sender, mut receiver, mut now) = (Sender::new(2), Receiver::new(2), Duration::ZERO);
    while let Some(frame) = bytes.split_off_first().and_then(|length| bytes.split_off(..usize::from(*length))) {
        let Ok(frame) = Frame::decode(frame) else { continue };
        now += Duration::from_millis(40);
        sender.receive(frame.clone(), now);
        while let Ok(Some(_)) = sender.poll(&mut Short, now) {}
        receiver.receive(frame);
        receiver.poll();
        receiver.take();
    }
}

/// An envelope, an entry, a batch, and the columns inside one.
fn log(bytes: &[u8]) {
    let format = Format { name: "log", magic: *b"MILG", version: 1 };
    let types = [Type::Flag, Type::Integer, Type::Number, Type::Text, Type::Bytes, Type::Vector(2)];
    let entries = [bytes, &sealed(&format.magic, bytes)].map(|stored| format.open::<Entry>(stored));
    for packed in
        entries.into_iter().flatten().map(|entry| entry.bytes).chain([lz4_flex::block::compress_prepend_size(bytes)])
    {
        for schema in [Schema::new(types.map(|holds| ("", holds))), Schema::new([("", types[bytes.len() % 6])])] {
            if let Ok(records) = batch::decode(&packed, &schema) {
                batch::encode(&records, &schema).expect("what was decoded fits its schema");
            }
        }
    }
}

/// A model's file, whose header is made anew.
fn model(bytes: &[u8]) {
    let Ok(model) = SavedModel::open(&sealed(b"MIMD", bytes.get(HEADER..).unwrap_or_default())) else { return };
    let _ = model.pipeline(None, &model.stream.houses);
    for (value, minute_of_week) in [(0.0, 0), (f32::NAN, 10_079), (-1e30, 700)] {
        let features = vec![value; model.stream.features.len()].into();
        let example = Example { features, label: None, minute_of_week, measured: true };
        let served = model.serve(&mut Serving::default(), Time(0), &example);
        assert!(served.is_none_or(|served| (0.0..=1.0).contains(&served.probability) && served.predicted.is_finite()));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_input_that_once_failed_is_survived() {
        let mut replayed = 0;
        for (name, decoder) in super::DECODERS {
            for file in
                fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("found").join(name)).into_iter().flatten()
            {
                decoder(&fs::read(file.unwrap().path()).unwrap());
                replayed += 1;
            }
        }
        assert!(replayed > 0);
    }
}
