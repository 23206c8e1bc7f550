//! The embedded MQTT broker. It listens on loopback, and admits only those who know the run's secret.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use flow::link::{CHUNK, WINDOW};
use rumqttd::{Broker, Config, ConnectionSettings, RouterConfig, SegmentConfig, ServerSettings, TlsConfig};

use super::{Network, sockets};
use crate::Error;

/// What the frames in one window add to their payloads, at most.
const HEADERS: usize = 24 << 10;

pub(super) fn serve(network: &Network, max_connections: usize) -> Result<(), Error> {
    let port = network.ports[0];
    let tls = network.keys.identity.as_ref().map(|(certificate, key)| TlsConfig::Rustls {
        capath: None,
        certpath: certificate.display().to_string(),
        keypath: key.display().to_string(),
    });
    let connections = ConnectionSettings {
        connection_timeout_ms: 10_000,
        max_payload_size: network.largest_packet(),
        max_inflight_count: 100,
        auth: Some(HashMap::from([network.keys.user_and_password()?])),
        external_auth: None,
        dynamic_filters: false,
    };
    let listen = (Ipv4Addr::LOCALHOST, port).into();
    let server = ServerSettings { name: "run".into(), listen, tls, next_connection_delay_ms: 0, connections };
    // The broker skips what falls out of a topic's segments, so the full ones hold more than a link's window. They are
    // few, since each sets 200 kB aside. It keeps them after their delivery, so acknowledgements get small ones.
    let acknowledgements = SegmentConfig { max_segment_size: 16 << 10, max_segment_count: 2 };
    let (size, count) =
        if network.bare { (network.largest_packet(), 11) } else { ((WINDOW as usize + CHUNK + HEADERS) / 3, 4) };
    let router = RouterConfig {
        max_connections,
        max_outgoing_packet_count: 200,
        max_segment_size: size,
        max_segment_count: count,
        custom_segment: (!network.bare).then(|| [(format!("{}/+/a", network.prefix), acknowledgements)].into()),
        ..RouterConfig::default()
    };
    let config = Config { router, v4: Some(HashMap::from([("run".into(), server)])), ..Config::default() };
    let serving = thread::spawn(move || Broker::new(config).start().map_err(|cause| cause.to_string()));
    // rumqttd has no setting for TCP_NODELAY, without which small frames wait for 40 ms.
    while !serving.is_finished() && !sockets::send_at_once(port) {
        thread::sleep(Duration::from_millis(1));
    }
    let cause = serving.join().ok().and_then(Result::err).unwrap_or_else(|| format!("it cannot listen on port {port}"));
    Err(Error::failed(format!("the embedded broker stopped: {cause}")))
}
