//! The connection between a publisher and a subscriber. Each sends a greeting, and then the publisher sends messages.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use super::PATIENCE;
use crate::unpacking::LARGEST;

/// A robot that loses power closes no connection, so a silent one is probed this often.
const PROBING: Duration = Duration::from_secs(10);

pub type Greeting = BTreeMap<String, String>;

pub fn prepare(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBING).with_interval(PROBING))?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE))
}

/// Adds bytes after their length.
pub fn frame(bytes: &[u8], to: &mut Vec<u8>) {
    to.extend((bytes.len() as u32).to_le_bytes());
    to.extend(bytes);
}

/// The bytes of the next frame. Of one that is too large, it keeps only enough to tell so.
pub fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    let mut bytes = vec![0; length.min(LARGEST + 1)];
    from.read_exact(&mut bytes)?;
    io::copy(&mut from.take((length - bytes.len()) as u64), &mut io::sink())?;
    Ok(bytes)
}

pub fn greet(mut stream: &TcpStream, entries: &[(&str, &str)]) -> io::Result<()> {
    let (mut body, mut whole) = (Vec::new(), Vec::new());
    entries.iter().for_each(|(key, value)| frame(format!("{key}={value}").as_bytes(), &mut body));
    frame(&body, &mut whole);
    stream.write_all(&whole)
}

/// Reads the other side's greeting, after which that side may be silent for any time.
pub fn hear(mut stream: &TcpStream) -> io::Result<Greeting> {
    let body = read_frame(&mut stream)?;
    stream.set_read_timeout(None)?;
    let mut rest = &body[..];
    let entry = || {
        let entry = read_frame(&mut rest).ok()?;
        String::from_utf8_lossy(&entry).split_once('=').map(|(key, value)| (key.into(), value.into()))
    };
    Ok(std::iter::from_fn(entry).collect())
}
