//! One client for MQTT 3.1.1 and 5, whose libraries differ in little but their types.

use bytes::Bytes;
use flow::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Broker;

/// The most that MQTT allows. A packet that is refused would be sent again for ever, so it is read and then rejected.
const LARGEST_PACKET: usize = 1 << 28;
/// Holds the acknowledgements of all that a subscription can have waiting.
const QUEUE: usize = 1 << 16;
/// Few enough to be read while a source takes nothing, so that its pings go on.
const IN_FLIGHT: u16 = 2048;
/// Packets that are read, or written, with one system call.
const AT_ONCE: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Version {
    #[default]
    #[serde(rename = "3.1.1")]
    Three,
    #[serde(rename = "5")]
    Five,
}

#[derive(Clone, Default)]
pub struct Session {
    pub name: String,
    pub version: Version,
    /// Whether the broker keeps its subscriptions and messages while it is away.
    pub is_kept: bool,
    /// How many of its messages may await the broker's answer.
    pub in_flight: u16,
    /// What the broker publishes, retained, once the client has gone: a topic and a payload.
    pub will: Option<(String, &'static str)>,
}

#[derive(Clone)]
pub enum Client {
    Three(rumqttc::AsyncClient),
    Five(rumqttc5::AsyncClient),
}

pub enum Events {
    Three(Box<rumqttc::EventLoop>),
    Five(Box<rumqttc5::EventLoop>),
}

/// Runs the same code for either version, with its library as `$mqtt`.
macro_rules! either {
    ($value:expr, |$own:ident, $mqtt:ident| $body:expr) => {
        match $value {
            Self::Three($own) => {
                use rumqttc as $mqtt;
                $body
            }
            Self::Five($own) => {
                use rumqttc5 as $mqtt;
                $body
            }
        }
    };
}

/// What a message is acknowledged by: its quality of service and its number.
#[derive(Clone, Copy)]
pub struct Receipt(u8, u16);

pub struct Incoming {
    pub topic: Bytes,
    pub payload: Bytes,
    pub retained: bool,
    pub receipt: Receipt,
}

#[derive(Clone)]
pub struct Outgoing {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
}

impl Outgoing {
    pub fn size(&self) -> usize {
        self.topic.len() + self.payload.len()
    }
}

pub enum Heard {
    Connected,
    /// With the first filter that was refused.
    Subscribed(Option<usize>),
    Message(Incoming),
    Other,
}

/// Why there is no connection.
pub struct Lost {
    pub cause: String,
    /// Whether the broker has turned the user away, which trying again does not mend.
    pub is_refusal: bool,
}

/// Words in the libraries' errors, and what those mean to a user.
const MEANINGS: [(&str, &str); 7] = [
    ("UnknownIssuer", "its certificate is from an unknown authority; name that in `broker_ca`, or in SSL_CERT_FILE"),
    ("UnsupportedCertVersion", "its certificate must be X.509 version 3, with the host in `subjectAltName`"),
    ("CaUsedAsEndEntity", "its certificate is an authority's own, and it needs one that an authority has signed"),
    ("CertificateRequired", "it asks for a certificate; give one in `broker_cert` and `broker_key`"),
    ("No valid CA certificate", "`broker_ca` holds no certificate"),
    ("TLS: I/O: Connection reset", "it hangs up; if that port has no TLS, write mqtt://"),
    ("deserialization error: IO: Connection reset", "it hangs up; if that port has TLS, write mqtts://"),
];

fn explain(cause: &str) -> String {
    MEANINGS.iter().find(|(words, _)| cause.contains(words)).map_or(cause, |(_, meaning)| meaning).into()
}

impl Lost {
    pub fn refusal(broker: &Broker) -> Error {
        let address = &broker.address;
        let is_bare = broker.password.as_ref().is_some_and(String::is_empty);
        let hint =
            if is_bare { ". A user in the address needs its password there too, unlike `broker_user`" } else { "" };
        Error::failed(format!("the MQTT broker at {address} does not let it in; check the user and the password{hint}"))
    }
}

pub fn connect(broker: &Broker, session: Session) -> Result<(Client, Events), Error> {
    let Session { name, version, is_kept, in_flight, will } = session;
    let mut network = rumqttc::NetworkOptions::new();
    network.set_tcp_nodelay(true);
    if version == Version::Three {
        use rumqttc::{AckMode, AsyncClient, LastWill, QoS};
        let mut options = broker.options(name, LARGEST_PACKET)?;
        options.set_clean_session(!is_kept).set_ack_mode(AckMode::Manual).set_inflight(in_flight.max(10));
        options.set_max_request_batch(AT_ONCE).set_read_batch_size(AT_ONCE);
        will.map(|(topic, last)| options.set_last_will(LastWill::new(topic, last, QoS::AtLeastOnce, true)));
        let (client, mut events) = AsyncClient::builder(options).capacity(QUEUE).build();
        events.set_network_options(network);
        return Ok((Client::Three(client), Events::Three(events.into())));
    }
    use rumqttc5::{AckMode, AsyncClient, LastWill, QoS};
    let mut options = broker.options5(name)?;
    options.set_clean_start(!is_kept).set_session_expiry_interval(is_kept.then_some(u32::MAX));
    options.set_ack_mode(AckMode::Manual).set_outgoing_inflight_upper_limit(in_flight.max(10));
    options.set_receive_maximum(Some(IN_FLIGHT)).set_unlimited_incoming_packet_size();
    options.set_max_request_batch(AT_ONCE).set_read_batch_size(AT_ONCE).set_network_options(network);
    will.map(|(topic, last)| options.set_last_will(LastWill::new(topic, last, QoS::AtLeastOnce, true, None)));
    is_kept.then(|| super::resumption::allow(&mut options));
    let (client, events) = AsyncClient::builder(options).capacity(QUEUE).build();
    Ok((Client::Five(client), Events::Five(events.into())))
}

impl Events {
    /// After an error, the next call connects again.
    pub async fn next(&mut self) -> Result<Heard, Lost> {
        either!(self, |events, mqtt| match events.poll().await {
            Ok(mqtt::Event::Incoming(mqtt::Packet::ConnAck(_))) => Ok(Heard::Connected),
            Ok(mqtt::Event::Incoming(mqtt::Packet::SubAck(answer))) => Ok(Heard::Subscribed(
                answer.return_codes.iter().position(|code| !matches!(code, mqtt::SubscribeReasonCode::Success(_)))
            )),
            Ok(mqtt::Event::Incoming(mqtt::Packet::Publish(mqtt::Publish {
                topic,
                payload,
                retain,
                qos,
                pkid,
                ..
            }))) =>
                Ok(Heard::Message(Incoming { topic, payload, retained: retain, receipt: Receipt(qos as u8, pkid) })),
            Ok(_) => Ok(Heard::Other),
            Err(cause) => {
                use mqtt::ConnectReturnCode::{BadUserNamePassword, NotAuthorized};
                let is_refusal =
                    matches!(cause, mqtt::ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized));
                Err(Lost { cause: explain(&cause.to_string()), is_refusal })
            }
        })
    }
}

/// What became of a message.
pub enum Fate {
    Taken,
    Refused(String),
    /// The connection was lost first.
    Unknown,
}

impl Client {
    pub fn subscribe(&self, filters: &[String], qos: u8) {
        either!(self, |client, mqtt| {
            let qos = [mqtt::QoS::AtMostOnce, mqtt::QoS::AtLeastOnce, mqtt::QoS::ExactlyOnce][usize::from(qos)];
            let filters = filters.iter().map(|filter| mqtt::SubscribeFilterInput::new(filter.as_str(), qos));
            _ = client.try_subscribe_many(filters);
        });
    }

    pub fn unsubscribe(&self, filter: &str) {
        match self {
            Self::Three(client) => _ = client.try_unsubscribe(filter),
            Self::Five(client) => _ = client.try_unsubscribe(filter),
        }
    }

    /// Returns whether there was room in the client's queue.
    pub fn acknowledge(&self, Receipt(qos, number): Receipt) -> bool {
        match (self, qos) {
            (_, 0) => true,
            (Self::Three(own), 1) => {
                own.try_manual_ack(rumqttc::ManualAck::PubAck(rumqttc::PubAck::new(number))).is_ok()
            }
            (Self::Three(own), _) => {
                own.try_manual_ack(rumqttc::ManualAck::PubRec(rumqttc::PubRec::new(number))).is_ok()
            }
            (Self::Five(own), 1) => {
                own.try_manual_ack(rumqttc5::ManualAck::PubAck(rumqttc5::PubAck::new(number, None))).is_ok()
            }
            (Self::Five(own), _) => {
                own.try_manual_ack(rumqttc5::ManualAck::PubRec(rumqttc5::PubRec::new(number, None))).is_ok()
            }
        }
    }

    /// Sends all messages in order, and waits for the broker's answer to each.
    pub async fn publish(&self, messages: Vec<Outgoing>) -> Vec<Fate> {
        let mut fates = Vec::with_capacity(messages.len());
        either!(self, |client, mqtt| {
            let mut notices = Vec::with_capacity(messages.len());
            for Outgoing { topic, payload, qos, retain } in messages {
                let qos = [mqtt::QoS::AtMostOnce, mqtt::QoS::AtLeastOnce, mqtt::QoS::ExactlyOnce][usize::from(qos)];
                notices
                    .push(client.publish_tracked(topic, payload, mqtt::PublishOptions::new(qos).retain(retain)).await);
            }
            for notice in notices {
                use mqtt::PublishNoticeError::{Qos0NotFlushed, Recv, SessionReset};
                fates.push(match notice {
                    Ok(notice) => match notice.wait_completion_async().await {
                        Ok(()) => Fate::Taken,
                        Err(Recv | SessionReset | Qos0NotFlushed) => Fate::Unknown,
                        Err(cause) => Fate::Refused(cause.to_string()),
                    },
                    Err(cause) => Fate::Refused(cause.to_string()),
                });
            }
        });
        fates
    }
}
