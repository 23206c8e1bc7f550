//! What a source and a sink share: their place in a DDS domain, and messages as bare bytes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Mutex;

use bytes::Bytes;
use flow::plan::Fault;
use flow::{Error, lock};
use rustdds::no_key::{Decode, DefaultDecoder, DeserializerAdapter, SerializerAdapter};
use rustdds::policy::{Durability, History, ResourceLimits};
use rustdds::{
    DomainParticipant, DomainParticipantBuilder, QosPolicies, QosPolicyBuilder, RepresentationIdentifier, Topic,
    TopicKind,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ros::codec::Wire;
use crate::ros::definition::{Count, Field, Item, Shape};
use crate::sockets::each_socket;

/// Above this, a domain's ports no longer fit into 16 bits.
const LAST_DOMAIN: u16 = 232;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Domain {
    /// As in `ROS_DOMAIN_ID`.
    #[serde(rename = "domain")]
    id: u16,
    /// This machine's IP address in the robots' network. By default, only nodes on loopback are looked for.
    #[serde(rename = "interface")]
    host: Ipv4Addr,
}

impl Default for Domain {
    fn default() -> Self {
        Self { id: 0, host: Ipv4Addr::LOCALHOST }
    }
}

impl Domain {
    pub fn check(self) -> Result<Self, Fault> {
        Fault::unless(self.id <= LAST_DOMAIN, "domain", &format!("from 0 to {LAST_DOMAIN}"))?;
        Fault::unless(!self.host.is_unspecified(), "interface", "the address of one interface")?;
        Ok(self)
    }

    pub fn join(&self) -> Result<DomainParticipant, Error> {
        // The library would go on, and never find anyone.
        UdpSocket::bind((self.host, 0)).map_err(|cause| {
            Error::failed(format!("cannot use the address {}: {cause}; check `interface`", self.host))
        })?;
        static JOINING: Mutex<()> = Mutex::new(());
        let (_turn, mut earlier, mut confined) = (lock(&JOINING), BTreeSet::new(), Ok(()));
        each_socket(|socket, _| earlier.extend(socket.cookie()));
        let participant =
            DomainParticipantBuilder::new(self.id).with_only_networks([self.host]).build().map_err(failed)?;
        // The library listens on every interface, whichever it is told to use.
        each_socket(|socket, _| {
            let is_own = socket.cookie().is_ok_and(|name| !earlier.contains(&name));
            if self.host.is_loopback()
                && is_own
                && socket.r#type().is_ok_and(|own| own == socket2::Type::DGRAM)
                && confined.is_ok()
            {
                confined = socket.bind_device(Some(b"lo"));
            }
        });
        confined.map(|()| participant).map_err(|cause| failed(format!("it cannot be kept to loopback: {cause}")))
    }
}

impl std::fmt::Display for Domain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ROS 2 domain {} at {}", self.id, self.host)
    }
}

pub fn failed(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot use DDS: {cause}"))
}

pub fn topic_name(topic: &str) -> String {
    format!("rt{topic}")
}

pub fn type_name(shape: &Shape) -> String {
    shape.name.replace('/', "::msg::dds_::") + "_"
}

pub fn topic(participant: &DomainParticipant, name: &str, shape: &Shape, qos: &QosPolicies) -> Result<Topic, Error> {
    participant.create_topic(topic_name(name), type_name(shape), qos, TopicKind::NoKey).map_err(failed)
}

/// The library always holds as many messages as it may, so it may hold few of those that can be images or point clouds.
fn held(shape: &Shape) -> i32 {
    let is_bulk = |field: &Field| {
        matches!((&field.item, field.count), (Item::Signed(1) | Item::Unsigned(1), Count::AtMost(usize::MAX)))
    };
    if shape.fields.iter().any(is_bulk) { 64 } else { 8192 }
}

/// The policies that both ends have.
pub fn qos(shape: &Shape, is_latched: bool) -> QosPolicyBuilder {
    let most = held(shape);
    QosPolicyBuilder::new()
        .durability(if is_latched { Durability::TransientLocal } else { Durability::Volatile })
        .history(History::KeepAll)
        .resource_limits(ResourceLimits { max_samples: most, max_instances: 1, max_samples_per_instance: most })
}

pub type Sample = (Vec<u8>, Wire);

/// Leaves messages as they are.
#[derive(Clone)]
pub struct Bare;

impl SerializerAdapter<Bytes> for Bare {
    type Error = Infallible;

    fn output_encoding() -> RepresentationIdentifier {
        RepresentationIdentifier::CDR_LE
    }

    fn to_bytes(message: &Bytes) -> Result<Bytes, Infallible> {
        Ok(message.clone())
    }
}

impl DeserializerAdapter<Sample> for Bare {
    type Error = Infallible;
    type Decoded = Sample;

    fn supported_encodings() -> &'static [RepresentationIdentifier] {
        &[RepresentationIdentifier::CDR_LE, RepresentationIdentifier::CDR_BE]
    }

    fn transform_decoded(sample: Sample) -> Sample {
        sample
    }
}

impl DefaultDecoder<Sample> for Bare {
    type Decoder = Self;
    const DECODER: Self = Self;
}

impl Decode<'_, Sample> for Bare {
    type Error = Infallible;

    fn decode_bytes(self, bytes: &[u8], encoding: RepresentationIdentifier) -> Result<Sample, Infallible> {
        Ok((bytes.to_vec(), Wire { is_big_endian: encoding == RepresentationIdentifier::CDR_BE, ..Wire::CDR }))
    }
}
