//! As much of XML-RPC as ROS 1 nodes speak: whole numbers, texts and lists, held as JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use quick_xml::escape::{partial_escape, unescape};
use quick_xml::events::Event;
use serde_json::Value as Json;
use ureq::Agent;

use super::PATIENCE;

const LARGEST: u64 = 1 << 20;
const DEEPEST: usize = 16;

fn write(value: &Json) -> String {
    match value {
        Json::Array(items) => {
            format!("<value><array><data>{}</data></array></value>", items.iter().map(write).collect::<String>())
        }
        Json::Number(number) => format!("<value><i4>{number}</i4></value>"),
        text => format!("<value><string>{}</string></value>", partial_escape(text.as_str().unwrap_or_default())),
    }
}

fn parameters(values: &[Json]) -> String {
    let each = values.iter().map(|value| format!("<param>{}</param>", write(value)));
    format!("<params>{}</params>", each.collect::<String>())
}

/// The name of the method, if it is a call, and then the parameters.
fn read(xml: &str) -> Option<Vec<Json>> {
    let (mut reader, mut lists) = (quick_xml::Reader::from_str(xml), vec![Vec::new()]);
    reader.config_mut().expand_empty_elements = true;
    // Where the text of the last element begins, until one ends.
    let mut start = None;
    loop {
        let before = reader.buffer_position() as usize;
        match reader.read_event().ok()? {
            Event::Start(tag) => {
                start = Some(reader.buffer_position() as usize);
                lists.extend((tag.name().as_ref() == "data").then(Vec::new));
                (lists.len() <= DEEPEST).then_some(())?;
            }
            Event::End(tag) => {
                let value = match (tag.name().as_ref(), start.take().and_then(|start| xml.get(start..before))) {
                    ("data", _) => lists.pop()?.into(),
                    ("i4" | "int" | "boolean", Some(text)) => text.trim().parse::<i64>().ok()?.into(),
                    ("string" | "value" | "methodName", Some(text)) => unescape(text).ok()?.into(),
                    _ => continue,
                };
                lists.last_mut()?.push(value);
            }
            Event::Eof => return lists.pop(),
            _ => {}
        }
    }
}

/// Calls a master or a node. Each answers with a status, a remark and a value, of which this gives the value on success.
pub fn call(url: &str, method: &str, values: &[Json]) -> io::Result<Result<Json, String>> {
    // A proxy for the web does not reach a robot.
    let config = Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(PATIENCE));
    let request = format!(
        "<?xml version=\"1.0\"?><methodCall><methodName>{method}</methodName>{}</methodCall>",
        parameters(values)
    );
    let response = Agent::from(config.build()).post(url).content_type("text/xml").send(request);
    let text = response.and_then(|response| response.into_body().into_with_config().limit(LARGEST).read_to_string());
    let answer = read(&text.map_err(ureq::Error::into_io)?).and_then(|mut values| values.pop());
    match answer.as_ref().and_then(Json::as_array).map(Vec::as_slice) {
        Some([status, _, value]) if status == 1 => Ok(Ok(value.clone())),
        Some([_, remark, _]) => Ok(Err(remark.as_str().unwrap_or_default().into())),
        _ => Err(io::Error::other("its answer is not that of a ROS node")),
    }
}

/// Answers the calls on a connection until it ends. `answer` gives nothing for a call that fails.
pub fn serve(stream: &TcpStream, answer: impl Fn(&str, &[Json]) -> Option<Json>) -> io::Result<()> {
    let (mut reader, mut writer) = (BufReader::new(stream), stream);
    loop {
        let (mut request, mut length, mut body) = ((&mut reader).take(LARGEST), 0, String::new());
        for line in (&mut request).lines() {
            match line?.to_lowercase() {
                line if line.is_empty() => break,
                line => {
                    length = line.strip_prefix("content-length:").and_then(|n| n.trim().parse().ok()).unwrap_or(length)
                }
            }
        }
        request.take(length).read_to_string(&mut body)?;
        let values = read(&body).unwrap_or_default();
        let [Json::String(method), values @ ..] = &values[..] else { return Ok(()) };
        let result = match answer(method, values) {
            Some(value) => serde_json::json!([1, "", value]),
            None => serde_json::json!([-1, "this node does not offer that", 0]),
        };
        let body = format!("<?xml version=\"1.0\"?><methodResponse>{}</methodResponse>", parameters(&[result]));
        let head = format!("HTTP/1.1 200 OK\r\nContent-Type: text/xml\r\nContent-length: {}\r\n\r\n", body.len());
        writer.write_all((head + body.as_str()).as_bytes())?;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_come_back_as_they_were_written() {
        let values = [json!("a <b> & é"), json!([1, [], ["", -7]])];
        assert_eq!(read(&parameters(&values)).unwrap(), values);
    }

    #[test]
    fn a_text_needs_no_type_as_roscpp_writes_it() {
        let xml = "<params>\n<param><value><array><data><value>TCPROS</value>\n<value/></data></array></value></param></params>";
        assert_eq!(read(xml).unwrap(), [json!(["TCPROS", ""])]);
    }

    #[test]
    fn endless_nesting_is_refused() {
        assert_eq!(read(&"<value><array><data>".repeat(100_000)), None);
    }
}
