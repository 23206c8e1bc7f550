//! Zenoh. Between peers, a link's consumer listens on loopback and its producer dials it. A router listens on a
//! port for each end.

use std::collections::BTreeMap;

use serde_json::json;
use zenoh::qos::CongestionControl;
use zenoh::{Config, Session, Wait};

use super::{Deliver, End, Meter, Network};
use crate::Error;
use crate::links::Wire;

fn open(network: &Network, mode: &str, ports: &[u16], listens: bool) -> Result<Session, Error> {
    let ((user, password), (certificate, key)) =
        (network.keys.user_and_password()?, network.keys.identity.clone().unzip());
    let scheme = if key.is_some() { "tls" } else { "tcp" };
    let endpoints: Vec<_> = ports.iter().map(|port| format!("{scheme}/127.0.0.1:{port}")).collect();
    let (listen, connect) = if listens { (endpoints, vec![]) } else { (vec![], endpoints) };
    let retry = json!({ "period_init_ms": 10, "period_max_ms": 200, "period_increase_factor": 1.5 });
    let config = json!({
        "mode": mode,
        "listen": { "endpoints": listen },
        "connect": { "endpoints": connect, "timeout_ms": -1, "exit_on_failure": false, "retry": retry },
        "scouting": { "multicast": { "enabled": false }, "gossip": { "enabled": false }, "delay": 0 },
        "open": { "return_conditions": { "connect_scouted": false, "declares": false } },
        "timestamping": { "enabled": false },
        "transport": {
            "unicast": { "max_sessions": 2 * network.links + 1000 },
            "auth": { "usrpwd": { "user": user, "password": password, "dictionary_file": network.keys.secret } },
            "link": {
                // Room for a link's whole window, so that nothing is dropped while the consumer keeps up.
                "tx": { "queue": { "size": { "data": 16 } } },
                "tls": { "root_ca_certificate": certificate, "listen_certificate": certificate, "listen_private_key": key },
            },
        },
    });
    let config =
        Config::from_json5(&config.to_string()).map_err(|_| Error::failed("Zenoh refuses its configuration"))?;
    zenoh::open(config).wait().map_err(cannot_open)
}

fn cannot_open(cause: zenoh::Error) -> Error {
    Error::failed(format!("cannot open Zenoh: {cause}"))
}

pub(super) fn join(network: &Network, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
    let (mut publishers, meter) = (BTreeMap::new(), Meter::default());
    for &end in ends {
        let session = if network.transport.router {
            open(network, "client", &[network.ports[2 * end.link + usize::from(end.consumes)]], false)?
        } else {
            if end.consumes {
                meter.watch(network.ports[end.link], end.link);
            }
            open(network, "peer", &[network.ports[end.link]], end.consumes)?
        };
        let ((reads, writes), deliver) = (end.topics(), deliver.clone());
        let subscriber =
            session.declare_subscriber(reads).callback(move |sample| deliver(end.link, &sample.payload().to_bytes()));
        subscriber.background().wait().map_err(cannot_open)?;
        // Blocking would hold up the thread that delivers, and the link protocol repairs a drop.
        let congestion = if network.bare { CongestionControl::Block } else { CongestionControl::Drop };
        let publisher =
            session.declare_publisher(writes).congestion_control(congestion).express(!network.transport.batching);
        publishers.insert(end.link, (publisher.wait().map_err(cannot_open)?, session));
    }
    Ok((Box::new(move |link, frame| drop(publishers[&link].0.put(frame).wait())), meter))
}

pub(super) fn route(network: &Network, meter: &Meter) -> Result<(), Error> {
    network.ports.iter().enumerate().for_each(|(end, port)| meter.watch(*port, end / 2));
    let _session = open(network, "router", &network.ports, true)?;
    loop {
        std::thread::park();
    }
}
