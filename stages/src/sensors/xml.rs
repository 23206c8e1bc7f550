//! Reads fields from XML messages.

use std::collections::BTreeMap;
use std::error::Error as _;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Schema, Spread, Time, Type, Value};
use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Ordered;
use crate::sensors::parsing::{Parsed, Parser, Parsing, from_text};

const DEEPEST: usize = 128;

/// Reads the text of elements and attributes from XML messages in UTF-8. Namespace prefixes are passed over. A message with
/// a document type is rejected, so that no entity is ever expanded or fetched.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Xml {
    /// The field that holds the message, if there are several.
    field: Option<String>,
    /// The fields to read, with their types. Each comes from the element or attribute of its name.
    fields: Ordered<Type>,
    /// For a field that comes from elsewhere, the end of its path, as in `{ id = "sensor/@id", t = "air/value" }`.
    paths: BTreeMap<String, String>,
    /// The element that makes a record, if a message has several. Fields outside it count for all that follow them.
    each: Option<String>,
    /// The field that becomes each record's key.
    key: Option<String>,
}

struct Reader {
    schema: Schema,
    /// By field. Each starts with a slash.
    paths: Vec<Vec<String>>,
    each: Option<String>,
}

/// How far a message has been read.
#[derive(Default)]
struct Walk {
    path: String,
    /// For each open element, where it starts in `path` and in `text`.
    open: Vec<(usize, usize)>,
    text: String,
    values: Vec<Value>,
    /// Within an element that makes a record: its depth, and the values from outside it.
    outer: Option<(usize, Vec<Value>)>,
    parsed: Vec<Parsed>,
}

type Fallible = Result<(), Box<dyn std::error::Error>>;

impl Xml {
    fn reader(&self) -> Result<Reader, Fault> {
        let schema = Schema::new(self.fields.0.clone());
        Fault::unless(!schema.columns.is_empty(), "fields", "given, as in { temperature = \"number\" }")?;
        if let Some(name) = self.paths.keys().find(|name| schema.position(name).is_none()) {
            return Err(Fault::no_field(&["paths", name], name, &schema));
        }
        let ending = |path: &String| format!("/{}", path.trim_start_matches('/'));
        let paths = |(name, _): &(String, _)| match self.paths.get(name) {
            Some(path) => vec![ending(path)],
            None => vec![ending(name), format!("/@{name}")],
        };
        Ok(Reader { paths: self.fields.0.iter().map(paths).collect(), each: self.each.as_ref().map(ending), schema })
    }
}

impl Blueprint for Xml {
    const NAME: &str = "xml";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Parsing::at(site, self.reader()?, self.field.as_deref(), self.key.as_deref())
    }
}

impl Reader {
    /// Gives `text` to the fields whose place is `path`.
    fn offer(&self, path: &str, text: &str, values: &mut [Value]) -> Fallible {
        for ((endings, column), value) in self.paths.iter().zip(&self.schema.columns).zip(values) {
            if endings.iter().any(|ending| path.ends_with(ending)) && !text.trim_ascii().is_empty() {
                let read =
                    from_text(text.trim_ascii(), column.holds).map_err(|why| format!("in `{}`, {why}", column.name))?;
                if !std::mem::replace(value, read).is_null() {
                    Err(format!("`{}` comes twice; set `each`, or give it one of the `paths`", column.name))?;
                }
            }
        }
        Ok(())
    }

    fn open(&self, walk: &mut Walk, element: &BytesStart) -> Fallible {
        if walk.open.len() == DEEPEST {
            Err("its elements are nested over 128 deep")?;
        }
        walk.open.push((walk.path.len(), walk.text.len()));
        walk.path.extend(["/", element.local_name().into_inner()]);
        if walk.outer.is_none() && self.each.as_ref().is_some_and(|each| walk.path.ends_with(each)) {
            let inner = vec![Value::Null; self.paths.len()];
            walk.outer = Some((walk.open.len(), std::mem::replace(&mut walk.values, inner)));
        }
        let length = walk.path.len();
        for attribute in element.attributes() {
            let attribute = attribute?;
            let text = attribute.normalized_value(XmlVersion::Implicit1_0)?;
            if attribute.key.as_namespace_binding().is_none() {
                walk.path.extend(["/@", attribute.key.local_name().into_inner()]);
                self.offer(&walk.path, &text, &mut walk.values)?;
                walk.path.truncate(length);
            }
        }
        Ok(())
    }

    fn close(&self, walk: &mut Walk) -> Fallible {
        let (depth, (path, text)) = (walk.open.len(), walk.open.pop().ok_or("it closes more than it opens")?);
        self.offer(&walk.path, &walk.text[text..], &mut walk.values)?;
        walk.path.truncate(path);
        walk.text.truncate(text);
        if let Some((_, outer)) = walk.outer.take_if(|(own, _)| *own == depth) {
            let mut inner = std::mem::replace(&mut walk.values, outer);
            inner
                .iter_mut()
                .zip(&walk.values)
                .filter(|(own, _)| own.is_null())
                .for_each(|(own, outer)| *own = outer.clone());
            walk.parsed.push((None, inner));
        }
        Ok(())
    }

    fn walk(&self, text: &str, walk: &mut Walk) -> Fallible {
        let (mut reader, mut roots) = (quick_xml::Reader::from_str(text), 0);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match reader
                .read_event()
                .map_err(|cause| format!("the message is not XML: {}", cause.source().unwrap_or(&cause)))?
            {
                Event::Start(element) => {
                    roots += usize::from(walk.open.is_empty());
                    self.open(walk, &element)?;
                }
                Event::End(_) => self.close(walk)?,
                Event::Text(text) => walk.text += &text.xml10_content(),
                Event::CData(text) => walk.text += &text.xml10_content(),
                Event::GeneralRef(name) => walk.text += &quick_xml::escape::unescape(&format!("&{};", &*name))?,
                Event::DocType(_) => Err("it has a document type, whose entities are never expanded")?,
                Event::Eof if roots == 1 && walk.open.is_empty() && walk.text.trim_ascii().is_empty() => return Ok(()),
                Event::Eof => Err("the message is not one whole XML element")?,
                // An empty element comes as a start and an end.
                Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
            }
        }
    }
}

impl Parser for Reader {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn parse(&self, text: &str, _: Time) -> Result<Vec<Parsed>, String> {
        let mut walk = Walk { values: vec![Value::Null; self.paths.len()], ..Walk::default() };
        walk.path.reserve(128);
        self.walk(text, &mut walk).map_err(|cause| cause.source().map_or(cause.to_string(), |own| own.to_string()))?;
        walk.parsed.extend(self.each.is_none().then_some((None, walk.values)));
        let has_value = walk.parsed.iter().flat_map(|(_, values)| values).any(|value| !value.is_null());
        if has_value { Ok(walk.parsed) } else { Err("it has none of the `fields`".into()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(settings: &str, message: &str) -> Result<serde_json::Value, String> {
        let xml: Xml = toml::from_str(settings).unwrap();
        crate::sensors::parsing::parsed(xml.reader().unwrap(), xml.key.as_deref(), message)
    }

    #[test]
    fn elements_and_attributes_become_the_fields_of_each_record() {
        let settings =
            "each = 'reading'\nkey = 'id'\npaths.id = 'hub/@id'\nfields = { id = 'text', t = 'number', note = 'text' }";
        let message = r#"<?xml version="1.0"?><s:hub xmlns:s="urn:x" xmlns:t="urn:y" id="a&amp;b"><!-- <t>9</t> -->
            <reading id="1"><s:t> 21.5 </s:t><note>x &lt; &#233;<![CDATA[<y>]]></note></reading><reading t="-3"/></s:hub>"#;
        assert_eq!(read(settings, message), Ok(json!([["a&b", "a&b", 21.5, "x < é<y>"], ["a&b", "a&b", -3.0, null]])));
    }

    #[test]
    fn entities_and_malformed_messages_are_rejected() {
        for (message, reason) in [
            (r#"<!DOCTYPE a [<!ENTITY x "1">]><a><t>&x;</t></a>"#, "document type"),
            ("<a><t>&x;</t></a>", "entity"),
            ("<a t='&x;'/>", "entity"),
            ("<a><t>1</a>", "not XML"),
            ("<a><t>1</t>", "not one whole"),
            ("<t>1</t><b/>", "not one whole"),
            ("<t>1</t>x", "not one whole"),
            ("<a><t>1</t><t>2</t></a>", "comes twice"),
            ("<t>warm</t>", "not of the type number"),
            ("<a><heat>1</heat></a>", "none of the `fields`"),
            (&"<a>".repeat(1000), "nested"),
        ] {
            let error = read("fields.t = 'number'", message).unwrap_err();
            assert!(error.contains(reason), "{message}: {error}");
        }
    }
}
