use serde_json::{Value as Json, json};

use super::codec::Wire;
use super::definition::{Definition, Version};
use crate::unpacking::TOO_LARGE;

const SCAN: &str =
    "Header header\nfloat32[] ranges\nPart[2] parts\nuint8[] data\n===\nMSG: lab/Part\nint8 a\nfloat64 b";

fn read(text: &str, version: Version) -> Result<Definition, String> {
    Definition::whole("lab/msg/Own", text, version)
}

fn encode(text: &str, json: &Json, wire: Wire) -> Result<Vec<u8>, String> {
    let version = if wire == Wire::ROS1 { Version::One } else { Version::Two };
    read(text, version)?.shape.encode(json.as_object().unwrap().clone(), wire)
}

/// A message after it has been written and read as ROS 2 does.
fn returned(text: &str, json: &Json) -> Result<Json, String> {
    let json = read(text, Version::Two)?.shape.decode(&encode(text, json, Wire::CDR)?, Wire::CDR)?;
    Ok(serde_json::from_slice(&json).unwrap())
}

#[test]
fn numbers_are_aligned_and_ordered_as_each_format_has_it() {
    let (text, json) = ("int8 a\nuint16 b\nstring c", json!({ "a": -2, "b": 258, "c": "x" }));
    assert_eq!(encode(text, &json, Wire::ROS1).unwrap(), [254, 2, 1, 1, 0, 0, 0, b'x']);
    assert_eq!(encode(text, &json, Wire::CDR).unwrap(), [254, 0, 2, 1, 2, 0, 0, 0, b'x', 0]);
    let wire = Wire { is_big_endian: true, ..Wire::CDR };
    let big = read(text, Version::Two).unwrap().shape.decode(&[254, 0, 1, 2, 0, 0, 0, 2, b'x', 0], wire);
    assert_eq!(big.unwrap(), json.to_string().as_bytes());
}

#[test]
fn missing_fields_take_their_defaults() {
    let text =
        "\u{feff}int8 A = 1 # a constant\r\nfloat64 w 1\r\nstring s 'a b'\nint32[] l [1, 2]\nbool f True\nbool[2] z";
    let expected = json!({ "w": 1.0, "s": "a b", "l": [1, 2], "f": true, "z": [false, false] });
    assert_eq!(returned(text, &json!({})).unwrap(), expected);
}

#[test]
fn a_flattened_header_of_ros_1_fits_ros_2() {
    let given = json!({ "header.seq": 7, "header.stamp.secs": 1, "header.stamp.nsecs": 2, "header.frame_id": "map" });
    let expected = json!({ "stamp": { "sec": 1, "nanosec": 2 }, "frame_id": "map" });
    assert_eq!(returned(SCAN, &given).unwrap()["header"], expected);
}

#[test]
fn infinity_and_nan_come_through_json() {
    let ranges = json!([f64::MAX, f64::MIN, null, 0.1]);
    let bytes = encode("float32[4] r", &json!({ "r": ranges }), Wire::CDR).unwrap();
    assert_eq!(bytes, [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 0.1].map(f32::to_le_bytes).concat());
    assert_eq!(returned("float32[4] r", &json!({ "r": ranges })).unwrap()["r"], ranges);
}

#[test]
fn a_value_that_does_not_fit_is_refused_with_its_field() {
    for (text, json, expected) in [
        ("uint8 a", json!({ "a": 256 }), "in `a`, `256` is not a whole number from 0 to 255"),
        ("int64 a", json!({ "a": 1.5 }), "`1.5` is not a whole number"),
        ("float32 a", json!({ "a": 1e39 }), "the range of `float32`"),
        ("string<=2 a", json!({ "a": "abc" }), "more than 2 bytes"),
        ("string a", json!({ "a": "a\0b" }), "a zero byte"),
        ("bool[<=1] a", json!({ "a": [true, true] }), "2 items, more than 1"),
        (SCAN, json!({ "parts": [{}] }), "1 items, not 2"),
        (SCAN, json!({ "parts": [{}, { "b": "far" }] }), "in `parts.b`, `\"far\"` is not a number"),
        (SCAN, json!({ "header": { "frame": "map" } }), "in `header`, there is no field `frame`"),
        (SCAN, json!({ "data": "?" }), "is not Base64"),
        ("float64[4000000000] a", json!({}), TOO_LARGE),
    ] {
        let why = encode(text, &json, Wire::CDR).unwrap_err();
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn a_wrong_definition_is_refused_with_its_line() {
    let nested: String = (0..40).map(|n| format!("T{n} next\n===\nMSG: lab/T{n}\n")).collect();
    for (text, expected) in [
        ("bool a\nfloat64", "line 2 of `lab/Own`, `float64`, needs a type and a name"),
        ("bool[x] a", "no valid length"),
        ("int8 a b", "no valid default"),
        ("wstring a", "not supported"),
        ("other/Type a", "there is no definition of `other/Type`"),
        ("../../etc/passwd a", "is not the name of a message type"),
        ("Own[] children", "contains itself"),
        (&nested, "nested more than 32 deep"),
    ] {
        let why = read(text, Version::Two).err().unwrap();
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn a_message_that_is_cut_short_or_too_long_is_refused_and_no_damage_panics() {
    for (version, wire) in [(Version::One, Wire::ROS1), (Version::Two, Wire::CDR)] {
        let (shape, json) = (read(SCAN, version).unwrap().shape, json!({ "ranges": [1, 2], "data": "AQID" }));
        let bytes = encode(SCAN, &json, wire).unwrap();
        assert!(shape.decode(&[&bytes[..], &[0; 4]].concat(), wire).unwrap_err().contains("4 bytes are left over"));
        for at in 0..bytes.len() {
            assert!(shape.decode(&bytes[..at], wire).unwrap_err().contains("ends too early"));
            let damaged = shape.decode(&[&bytes[..at], &[255], &bytes[at + 1..]].concat(), wire);
            damaged.iter().for_each(|json| drop(serde_json::from_slice::<Json>(json).unwrap()));
        }
    }
}

#[test]
fn billions_of_empty_items_are_refused() {
    let shape = read("Empty[] all\n===\nMSG: lab/Empty", Version::One).unwrap().shape;
    assert_eq!(shape.decode(&[255; 4], Wire::ROS1).unwrap_err(), TOO_LARGE);
}
