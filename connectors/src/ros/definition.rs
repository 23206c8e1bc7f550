//! Message types, read from the text of `.msg` files.

use std::collections::BTreeMap;
use std::sync::Arc;

use flow::excerpt;
use md5::{Digest, Md5};
use serde_json::Value as Json;

/// How deep types may lie inside each other.
const DEEPEST: usize = 32;
/// Begins the section of a further type, after a line of `=`.
const HEADING: &str = "MSG:";
pub const HEADER: &str = "std_msgs/Header";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    One,
    Two,
}

/// What a field or the item of a list holds. Numbers come with their size in bytes.
#[derive(Debug)]
pub enum Item {
    Flag,
    Signed(usize),
    Unsigned(usize),
    Float(usize),
    /// With the most bytes that it may have.
    Text(usize),
    Nested(Arc<Shape>),
}

#[derive(Clone, Copy, Debug)]
pub enum Count {
    One,
    Exactly(usize),
    AtMost(usize),
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub item: Item,
    pub count: Count,
    pub default: Option<Json>,
}

/// A message type, with all the types in it.
#[derive(Debug)]
pub struct Shape {
    /// As `package/Type`.
    pub name: String,
    pub fields: Vec<Field>,
    /// What ROS 1 nodes compare before they talk.
    pub md5: String,
    depth: usize,
}

/// A type, and a text that defines it in full.
pub struct Definition {
    pub shape: Arc<Shape>,
    pub text: String,
}

/// Gives the text for a package and a type in it.
pub type Lookup<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphabetic())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// The package and the type in `package/Type` or `package/msg/Type`. Both are safe in a path.
pub fn split(name: &str) -> Result<(&str, &str), String> {
    let parts = name.split_once('/').map(|(package, rest)| (package, rest.strip_prefix("msg/").unwrap_or(rest)));
    let parts = parts.filter(|(package, own)| is_identifier(package) && is_identifier(own));
    parts.ok_or_else(|| format!("`{}` is not the name of a message type, such as `sensor_msgs/Imu`", excerpt(name, 80)))
}

fn canonical(name: &str) -> Result<String, String> {
    split(name).map(|(package, own)| format!("{package}/{own}"))
}

/// The types that nearly every message uses, so that a definition need not repeat them.
fn built_in(name: &str, version: Version) -> Option<&'static str> {
    Some(match (name, version) {
        (HEADER, Version::One) => "uint32 seq\ntime stamp\nstring frame_id",
        (HEADER, Version::Two) => "builtin_interfaces/Time stamp\nstring frame_id",
        ("builtin_interfaces/Time" | "builtin_interfaces/Duration", Version::Two) => "int32 sec\nuint32 nanosec",
        _ => return None,
    })
}

fn primitive(name: &str, version: Version) -> Option<Item> {
    let clock = |part: fn(usize) -> Item| {
        let field = |name: &str| Field { name: name.into(), item: part(4), count: Count::One, default: None };
        let fields = vec![field("secs"), field("nsecs")];
        Item::Nested(Arc::new(Shape { name: name.into(), fields, md5: String::new(), depth: 0 }))
    };
    let size = |bits: &str| ["8", "16", "32", "64"].iter().position(|known| *known == bits).map(|power| 1 << power);
    Some(match (name, version) {
        ("bool", _) => Item::Flag,
        ("byte", Version::One) => Item::Signed(1),
        ("byte" | "char", _) => Item::Unsigned(1),
        ("float32", _) => Item::Float(4),
        ("float64", _) => Item::Float(8),
        ("string", _) => Item::Text(usize::MAX),
        ("time", Version::One) => clock(Item::Unsigned),
        ("duration", Version::One) => clock(Item::Signed),
        _ if name.starts_with("string<=") => Item::Text(name["string<=".len()..].parse().ok()?),
        _ if name.starts_with("uint") => Item::Unsigned(size(&name["uint".len()..])?),
        _ => Item::Signed(size(name.strip_prefix("int")?)?),
    })
}

/// A type without its brackets, and what they say.
fn counted(written: &str) -> Option<(&str, Count)> {
    let Some((item, rest)) = written.split_once('[') else { return Some((written, Count::One)) };
    let count = match rest.strip_suffix(']')? {
        "" => Count::AtMost(usize::MAX),
        bound if bound.starts_with("<=") => Count::AtMost(bound[2..].parse().ok()?),
        count => Count::Exactly(count.parse().ok()?),
    };
    Some((item, count))
}

/// The default that ROS 2 allows after a field's name: a plain value, or a list of them.
fn default_value(written: &str, item: &Item, count: Count) -> Option<Json> {
    let value = |text: &str| match (item, text.trim()) {
        (Item::Text(_), text) => {
            let inside = |quote: char| {
                Some(text.strip_prefix(quote)?.strip_suffix(quote)?.replace(&format!("\\{quote}"), &quote.to_string()))
            };
            Some(inside('"').or_else(|| inside('\'')).unwrap_or_else(|| text.into()).into())
        }
        (Item::Float(_), text) => text.parse::<f64>().ok().map(|number| number.clamp(f64::MIN, f64::MAX).into()),
        (_, text) => serde_json::from_str(&text.to_lowercase()).ok(),
    };
    if let Count::One = count {
        return value(written);
    }
    let items = written.strip_prefix('[')?.strip_suffix(']')?.trim();
    serde_json::from_str(written).ok().or_else(|| items.split_terminator(',').map(value).collect())
}

struct Resolver<'a> {
    version: Version,
    sections: BTreeMap<String, String>,
    lookup: Lookup<'a>,
    shapes: BTreeMap<String, Arc<Shape>>,
    /// The types that are being read, each inside the one before.
    open: Vec<String>,
    text: String,
}

impl Resolver<'_> {
    fn shape(&mut self, name: &str) -> Result<Arc<Shape>, String> {
        let ((package, own), name) = (split(name)?, canonical(name)?);
        if self.open.contains(&name) {
            return Err(format!("`{name}` contains itself"));
        }
        let known = self.shapes.get(&name);
        if self.open.len() + known.map_or(0, |shape| shape.depth) >= DEEPEST {
            return Err(format!("its types are nested more than {DEEPEST} deep"));
        }
        if let Some(shape) = known {
            return Ok(shape.clone());
        }
        let text = self.sections.remove(&name).or_else(|| (self.lookup)(package, own));
        let text = text.or_else(|| built_in(&name, self.version).map(String::from));
        let text = text.ok_or_else(|| format!("there is no definition of `{name}`"))?;
        if !self.open.is_empty() {
            self.text += &format!("{}\n{HEADING} {name}\n", "=".repeat(80));
        }
        self.text += &format!("{}\n", text.trim_start_matches('\u{feff}').trim_end());
        self.open.push(name.clone());
        let shape = Arc::new(self.read(&name, package, text.trim_start_matches('\u{feff}'))?);
        self.open.pop();
        self.shapes.insert(name, shape.clone());
        Ok(shape)
    }

    fn read(&mut self, name: &str, package: &str, text: &str) -> Result<Shape, String> {
        // The lines of which ROS 1 takes the checksum.
        let (mut constants, mut members) = (Vec::new(), Vec::new());
        let (mut fields, mut depth) = (Vec::new(), 0);
        for (number, whole) in text.lines().enumerate() {
            let line = whole.split('#').next().unwrap_or_default().trim();
            let wrong = |why: &str| format!("line {} of `{name}`, `{}`, {why}", number + 1, excerpt(line, 80));
            if line.is_empty() {
                continue;
            }
            let (written, rest) =
                line.split_once(char::is_whitespace).ok_or_else(|| wrong("needs a type and a name"))?;
            let rest = rest.trim_start();
            let (own, after) =
                rest.split_at(rest.find(|letter: char| letter == '=' || letter.is_whitespace()).unwrap_or(rest.len()));
            if !is_identifier(own) {
                return Err(wrong("has no valid name"));
            }
            if let Some(value) = after.trim_start().strip_prefix('=') {
                // The value of a text runs to the end of the line, `#` included.
                let value = whole.split_once('=').filter(|_| written == "string").map_or(value, |(_, value)| value);
                constants.push(format!("{written} {own}={}", value.trim()));
                continue;
            }
            let (base, count) = counted(written).ok_or_else(|| wrong("has no valid length in its brackets"))?;
            if base.starts_with("wstring") {
                return Err(wrong("has the type `wstring`, which is not supported"));
            }
            let item = if let Some(item) = primitive(base, self.version) {
                members.push(format!("{written} {own}"));
                item
            } else {
                let inner = self.shape(&match base {
                    "Header" => HEADER.into(),
                    _ if base.contains('/') => base.into(),
                    _ => format!("{package}/{base}"),
                })?;
                members.push(format!("{} {own}", inner.md5));
                depth = depth.max(inner.depth + 1);
                Item::Nested(inner)
            };
            let default = match after.trim() {
                "" => None,
                given => Some(default_value(given, &item, count).ok_or_else(|| wrong("has no valid default"))?),
            };
            fields.push(Field { name: own.into(), item, count, default });
        }
        let md5 = Md5::digest([constants, members].concat().join("\n"));
        Ok(Shape { name: name.into(), fields, md5: md5.iter().map(|byte| format!("{byte:02x}")).collect(), depth })
    }
}

impl Definition {
    /// Reads the type `name`. `given` is its text, followed by a section for each further type, as ROS 1 publishers
    /// send it and bags store it. What it lacks is looked up.
    pub fn read(name: &str, given: Option<&str>, version: Version, lookup: Lookup) -> Result<Self, String> {
        let (mut sections, mut section) = (BTreeMap::<String, String>::new(), canonical(name)?);
        sections.extend(given.map(|_| (section.clone(), String::new())));
        for line in given.unwrap_or_default().lines().filter(|line| !line.trim_start().starts_with("===")) {
            if let Some(next) = line.trim_start().strip_prefix(HEADING) {
                section = canonical(next.trim())?;
                sections.insert(section.clone(), String::new());
            } else {
                sections.entry(section.clone()).or_default().extend([line, "\n"]);
            }
        }
        let (shapes, open, text) = Default::default();
        let mut resolver = Resolver { version, sections, lookup, shapes, open, text };
        Ok(Self { shape: resolver.shape(name)?, text: resolver.text })
    }

    /// From a text that needs no files.
    pub fn whole(name: &str, text: &str, version: Version) -> Result<Self, String> {
        Self::read(name, Some(text), version, &|_, _| None)
    }
}
