//! Records as compressed, typed columns: the form in which they are logged and sent.
//!
//! Sensors repeat themselves, so a cell that equals the same key's previous one costs one byte
//! before compression. Field names are in the plan, never here.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, Key, Record, Schema, Span, Stamp, Time, Type, Value};

/// The most that one batch may unpack to.
pub const MAX_BYTES: usize = 256 << 20;
/// A batch takes no further record once it holds this much text and bytes.
pub const USUAL_BYTES: usize = 4 << 20;
/// The most records in one batch.
pub const MAX_RECORDS: usize = 4096;

const NULL: u8 = 0;
const REPEATED: u8 = 1;
const FRESH: u8 = 2;

#[derive(Serialize, Deserialize)]
struct Columns<'a> {
    keys: Vec<Key>,
    key_of_record: Vec<u16>,
    time_steps: Vec<i64>,
    /// Runs of records whose stamps move alike.
    stamps: Vec<(u16, Stride)>,
    #[serde(borrow)]
    columns: Vec<Cells<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Cells<'a> {
    #[serde(with = "serde_bytes")]
    states: &'a [u8],
    #[serde(with = "serde_bytes")]
    fresh: &'a [u8],
}

/// From one stamp to the next: the steps of its clock and of the time of sending, and the new source.
type Stride = (u64, i64, u32);

fn strides(records: &[Record]) -> Vec<(u16, Stride)> {
    let (mut runs, mut last) = (Vec::<(u16, Stride)>::new(), Stamp::default());
    for Record { stamp, .. } in records {
        let stride = (stamp.nanos.wrapping_sub(last.nanos), (stamp.sent() - last.sent()).0, stamp.source);
        match runs.last_mut() {
            Some((count, same)) if *same == stride => *count += 1,
            _ => runs.push((1, stride)),
        }
        last = *stamp;
    }
    runs
}

/// For each record, the one before it with the same key.
fn predecessors(key_of_record: &[u16], keys: usize) -> Result<Vec<Option<usize>>, Error> {
    let mut latest = vec![None; keys];
    let mut replace = |(at, key): (usize, &u16)| Some(latest.get_mut(usize::from(*key))?.replace(at));
    key_of_record.iter().enumerate().map(&mut replace).collect::<Option<_>>().ok_or(Error::damaged("unknown key"))
}

fn repeats(value: &Value, previous: &Value) -> bool {
    match (value, previous) {
        (Value::Number(a), Value::Number(b)) => a.to_bits() == b.to_bits(),
        (Value::Vector(_) | Value::Bytes(_), _) => false,
        _ => value == previous,
    }
}

fn write_cell(value: &Value, holds: Type, to: &mut Vec<u8>) -> Option<()> {
    let mut sized = |bytes: &[u8]| {
        to.extend(u32::try_from(bytes.len()).ok()?.to_le_bytes());
        to.extend_from_slice(bytes);
        Some(())
    };
    match (value, holds) {
        (Value::Text(text), Type::Text | Type::Json) => sized(text.as_bytes())?,
        (Value::Bytes(bytes), Type::Bytes | Type::Message(_)) => sized(bytes)?,
        (Value::Flag(flag), Type::Flag) => to.push(u8::from(*flag)),
        (Value::Integer(integer), Type::Integer) => to.extend(integer.to_le_bytes()),
        (Value::Number(number), Type::Number) => to.extend(number.to_le_bytes()),
        (Value::Vector(vector), Type::Vector(width)) if vector.len() == width => {
            to.extend(vector.iter().flat_map(|number| number.to_le_bytes()));
        }
        _ => return None,
    }
    Some(())
}

fn read_cell(holds: Type, from: &mut &[u8]) -> Option<Value> {
    fn fixed<const N: usize>(from: &mut &[u8]) -> Option<[u8; N]> {
        from.split_off(..N)?.try_into().ok()
    }
    fn sized<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(fixed(from)?) as usize;
        from.split_off(..length)
    }
    Some(match holds {
        Type::Flag => Value::Flag(fixed(from)? != [0]),
        Type::Integer => Value::Integer(i64::from_le_bytes(fixed(from)?)),
        Type::Number => Value::Number(f64::from_le_bytes(fixed(from)?)),
        Type::Text | Type::Json => Value::Text(str::from_utf8(sized(from)?).ok()?.into()),
        Type::Bytes | Type::Message(_) => Value::Bytes(sized(from)?.into()),
        Type::Vector(width) => {
            let (words, _) = from.split_off(..width * 4)?.as_chunks();
            Value::Vector(words.iter().copied().map(f32::from_le_bytes).collect::<Arc<_>>())
        }
    })
}

pub fn encode(records: &[Record], schema: &Schema) -> Result<Vec<u8>, Error> {
    if records.len() > MAX_RECORDS || records.iter().any(|record| record.values.len() != schema.columns.len()) {
        return Err(Error::failed("a batch does not match its port's schema"));
    }
    let (mut keys, mut numbers) = (Vec::new(), BTreeMap::new());
    let mut number = |key| {
        *numbers.entry(key).or_insert_with(|| {
            keys.push(Key::clone(key));
            (keys.len() - 1) as u16
        })
    };
    let key_of_record: Vec<u16> = records.iter().map(|record| number(&record.key)).collect();
    let previous = predecessors(&key_of_record, keys.len())?;
    let mut clock = 0;
    let time_steps = records.iter().map(|r| r.time.0.wrapping_sub(std::mem::replace(&mut clock, r.time.0))).collect();

    let mut buffers = Vec::new();
    for (at, column) in schema.columns.iter().enumerate() {
        let (mut states, mut fresh) = (Vec::with_capacity(records.len()), Vec::new());
        for (record, previous) in records.iter().zip(&previous) {
            let value = &record.values[at];
            states.push(if value.is_null() {
                NULL
            } else if previous.is_some_and(|previous| repeats(value, &records[previous].values[at])) {
                REPEATED
            } else {
                write_cell(value, column.holds, &mut fresh)
                    .ok_or_else(|| Error::failed(format!("column `{}` was given another type", column.name)))?;
                FRESH
            });
        }
        buffers.push((states, fresh));
    }
    let columns = buffers.iter().map(|(states, fresh)| Cells { states, fresh }).collect();
    let plain = postcard::to_vec(&Columns { keys, key_of_record, time_steps, stamps: strides(records), columns })?;
    if plain.len() > MAX_BYTES {
        return Err(Error::failed(format!("a message of {} MB exceeds the limit of 256 MB", plain.len() >> 20)));
    }
    Ok(lz4_flex::block::compress_prepend_size(&plain))
}

/// Encodes records in batches of at most `most`, and fewer where they are large. Gives each with its count.
pub fn encode_all(mut records: &[Record], schema: &Schema, most: usize) -> Result<Vec<(usize, Vec<u8>)>, Error> {
    let mut batches = Vec::new();
    while !records.is_empty() {
        let mut bytes = 0;
        let fits = |record: &&Record| {
            let before = bytes;
            bytes += record.weight();
            before < USUAL_BYTES
        };
        let (batch, rest) = records.split_at(records.iter().take(most).take_while(fits).count());
        batches.push((batch.len(), encode(batch, schema)?));
        records = rest;
    }
    Ok(batches)
}

pub fn decode(bytes: &[u8], schema: &Schema) -> Result<Vec<Record>, Error> {
    let (length, packed) = lz4_flex::block::uncompressed_size(bytes).map_err(Error::damaged)?;
    // LZ4 cannot shrink anything by more than a factor of 255.
    if length > MAX_BYTES.min(packed.len() * 255) {
        return Err(Error::damaged("a batch claims an impossible size"));
    }
    let plain = lz4_flex::block::decompress(packed, length).map_err(Error::damaged)?;
    let Columns { keys, key_of_record, time_steps, stamps, columns } = postcard::from_bytes(&plain)?;
    let count = key_of_record.len();
    let whole = time_steps.len() == count && columns.iter().all(|cells| cells.states.len() == count);
    if !whole || count > MAX_RECORDS || columns.len() != schema.columns.len() {
        return Err(Error::damaged("a batch does not match its port's schema"));
    }
    let previous = predecessors(&key_of_record, keys.len())?;
    let mut unread: Vec<&[u8]> = columns.iter().map(|cells| cells.fresh).collect();
    let (mut records, mut clock) = (Vec::<Record>::with_capacity(count), 0i64);
    let (mut strides, mut stamp) =
        (stamps.iter().flat_map(|(count, stride)| std::iter::repeat_n(*stride, (*count).into())), Stamp::default());
    for row in 0..count {
        let mut values = Vec::with_capacity(columns.len());
        for (at, cells) in columns.iter().enumerate() {
            let value = match cells.states[row] {
                NULL => Some(Value::Null),
                REPEATED => previous[row].map(|previous| records[previous].values[at].clone()),
                _ => read_cell(schema.columns[at].holds, &mut unread[at]),
            };
            values.push(value.ok_or_else(|| Error::damaged("a cell cannot be read"))?);
        }
        clock = clock.wrapping_add(time_steps[row]);
        let (nanos, sent, source) = strides.next().ok_or_else(|| Error::damaged("a stamp is missing"))?;
        stamp = Stamp { nanos: stamp.nanos.wrapping_add(nanos), source, age: 0 }.sent_at(stamp.sent() + Span(sent));
        records.push(Record { key: keys[usize::from(key_of_record[row])].clone(), time: Time(clock), values, stamp });
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn schema() -> Schema {
        let types = [Type::Flag, Type::Integer, Type::Number, Type::Text, Type::Bytes, Type::Vector(2)];
        Schema::new(types.map(|holds| ("column", holds)))
    }

    fn records() -> impl Strategy<Value = Vec<Record>> {
        let number = prop_oneof![Just(0.0), Just(-0.0), Just(f64::NAN), any::<f64>()];
        let cells = (any::<bool>(), -2..2i64, number, "[aé]{0,2}", any::<[u8; 3]>(), any::<[f32; 2]>());
        let record = ("[abc]", any::<i64>(), cells, any::<u8>()).prop_map(|(key, time, cells, nulls)| {
            let values = [
                Value::Flag(cells.0),
                Value::Integer(cells.1),
                Value::Number(cells.2),
                Value::Text(cells.3.into()),
                Value::Bytes(cells.4.into()),
                Value::Vector(cells.5.into()),
            ];
            let blank = |(at, value): (u8, _)| if nulls >> at & 3 == 0u8 { Value::Null } else { value };
            let stamp = Stamp { nanos: time as u64 >> (nulls % 64), source: (nulls % 2).into(), age: nulls.into() };
            Record { key: key[..].into(), time: Time(time), values: (0..).zip(values).map(blank).collect(), stamp }
        });
        prop::collection::vec(record, 0..40)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn records_come_back_bit_for_bit(records in records()) {
            let decoded = decode(&encode(&records, &schema()).unwrap(), &schema()).unwrap();
            prop_assert_eq!(postcard::to_vec(&decoded).unwrap(), postcard::to_vec(&records).unwrap());
        }

        #[test]
        fn a_damaged_batch_is_refused_or_keeps_its_shape(records in records(), at: prop::sample::Index, byte: u8) {
            let mut plain = lz4_flex::block::decompress_size_prepended(&encode(&records, &schema()).unwrap()).unwrap();
            *at.get_mut(&mut plain) = byte;
            if let Ok(decoded) = decode(&lz4_flex::block::compress_prepend_size(&plain), &schema()) {
                prop_assert!(encode(&decoded, &schema()).is_ok());
            }
        }
    }

    #[test]
    fn a_cell_of_the_wrong_type_is_refused() {
        let record = Record::new("a".into(), Time(0), vec![Value::Number(1.0)]);
        let error = encode(&[record], &Schema::new([("door", Type::Flag)])).unwrap_err();
        assert_eq!(error.to_string(), "column `door` was given another type");
    }
}
