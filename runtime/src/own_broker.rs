//! The embedded MQTT broker by itself, for stages to publish to.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use crate::Error;
use crate::allocator::Heap;
use crate::child::{Order, give, spawn};
use crate::transport::{Protocol, Reservation, Transport};

/// It listens on loopback until it is dropped.
pub struct OwnBroker {
    /// With the user and the password.
    pub url: String,
    child: Child,
    _reservation: Reservation,
}

impl OwnBroker {
    /// Its password is written into `folder`.
    pub fn start(usual: &Transport, folder: &Path) -> Result<Self, Error> {
        let transport = Transport { protocol: Protocol::Mqtt, broker: None, tls: false, ..usual.clone() };
        let mut reservation = transport.reserve(&[true], folder)?;
        reservation.network.bare = true;
        let (order, port) = (Order::Hub(reservation.network.clone(), Vec::new()), reservation.network.ports[0]);
        let mut own = Self {
            url: reservation.network.broker_url()?,
            child: spawn("(broker)", Heap::Usual)?,
            _reservation: reservation,
        };
        own.child.stdout = None;
        give(&mut own.child, &order)?;
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if own.child.try_wait().map_err(Error::failed)?.is_some() {
                return Err(Error::failed("the embedded broker did not start"));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(own)
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
