//! What the kernel knows about this process's TCP sockets. The transport libraries own the sockets and
//! do not hand them out, so they are found among the open files, by their local port.
#![allow(unsafe_code, reason = "no safe interface gives a connection's counters")]

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use connectors::sockets::each_socket;
use flow::lock;
use socket2::{Domain, SockRef, Socket, Type};

use crate::Error;

/// Picks a free loopback port and holds it. Linux lets a listener bind beside a socket that allows reuse
/// and does not listen, but gives the port to nobody who asks for a free one.
pub(super) fn reserve_port() -> Result<(Socket, u16), Error> {
    let reserve = || {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        std::io::Result::Ok((socket, port))
    };
    reserve().map_err(|cause| Error::failed(format!("cannot reserve a port on loopback: {cause}")))
}

/// Sets `TCP_NODELAY` on the listener at this port, from which later connections inherit it, and on
/// those that it has accepted. Returns whether it is listening yet.
pub(super) fn send_at_once(port: u16) -> bool {
    let mut listening = false;
    for _pass in ["the listener", "connections accepted during the first pass"] {
        each_socket(|socket, local| {
            listening |= local == port && socket.set_tcp_nodelay(true).is_ok() && socket.is_listener().unwrap_or(false);
        });
    }
    listening
}

/// The TCP payload that a connection has carried in both directions, retransmissions aside.
fn carried(socket: &SockRef) -> Option<u64> {
    // SAFETY: all zeroes are a valid `tcp_info`, and the kernel writes at most `length` bytes of it.
    let info = unsafe {
        let (mut info, mut length) =
            (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as libc::socklen_t);
        let status = libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut length,
        );
        (status == 0).then_some(info)?
    };
    Some(info.tcpi_bytes_sent.saturating_sub(info.tcpi_bytes_retrans) + info.tcpi_bytes_received)
}

/// Counts the wire bytes of links.
#[derive(Clone, Default)]
pub(crate) struct Meter {
    /// The link that each local port serves.
    links: Arc<Mutex<BTreeMap<u16, usize>>>,
    /// What each open connection had carried at the last reading, by the kernel's name for it.
    counted: BTreeMap<u64, u64>,
}

impl Meter {
    /// Notes that a link uses this local port. Clones share their ports.
    pub fn watch(&self, port: u16, link: usize) {
        lock(&self.links).insert(port, link);
    }

    /// The bytes that each link has carried since the last reading.
    pub fn read(&mut self) -> Vec<(usize, u64)> {
        let links = lock(&self.links).clone();
        let (before, mut added) = (std::mem::take(&mut self.counted), Vec::new());
        each_socket(|socket, port| {
            if let Some(link) = links.get(&port)
                && let (Ok(name), Some(bytes)) = (socket.cookie(), carried(&socket))
                && self.counted.insert(name, bytes).is_none()
            {
                added.push((*link, bytes.saturating_sub(before.get(&name).copied().unwrap_or(0))));
            }
        });
        added
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_meter_counts_each_byte_of_a_reserved_port_once() {
        let (_held, port) = reserve_port().unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let mut meter = Meter::default();
        meter.watch(port, 7);
        let mut near = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        let mut far = listener.accept().unwrap().0;
        for (there, back) in [(1000, 24), (5, 7)] {
            near.write_all(&vec![0; there]).unwrap();
            far.read_exact(&mut vec![0; there]).unwrap();
            far.write_all(&vec![0; back]).unwrap();
            near.read_exact(&mut vec![0; back]).unwrap();
            let counted: u64 = meter.read().iter().map(|(link, bytes)| if *link == 7 { *bytes } else { 0 }).sum();
            assert_eq!(counted, (there + back) as u64);
        }
    }
}
