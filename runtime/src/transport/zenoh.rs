//! Zenoh, peer to peer: a link's consumer listens on loopback, and its producer dials it.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use zenoh::qos::CongestionControl;
use zenoh::{Config, Wait};

use super::{Deliver, End, Meter, credentials};
use crate::Error;
use crate::links::Wire;

fn config(end: End, port: u16, secret: &Path) -> Result<Config, Error> {
    let (user, password) = credentials(secret)?;
    let endpoint = vec![format!("tcp/127.0.0.1:{port}")];
    let (listen, connect) = if end.consumes { (endpoint, vec![]) } else { (vec![], endpoint) };
    let retry = json!({ "period_init_ms": 10, "period_max_ms": 200, "period_increase_factor": 1.5 });
    let config = json!({
        "mode": "peer",
        "listen": { "endpoints": listen },
        "connect": { "endpoints": connect, "timeout_ms": -1, "exit_on_failure": false, "retry": retry },
        "scouting": { "multicast": { "enabled": false }, "gossip": { "enabled": false }, "delay": 0 },
        "open": { "return_conditions": { "connect_scouted": false, "declares": false } },
        "transport": {
            "auth": { "usrpwd": { "user": user, "password": password, "dictionary_file": secret } },
            // Room for a link's whole window, so that nothing is dropped while the consumer keeps up.
            "link": { "tx": { "queue": { "size": { "data": 16 } } } },
        },
    });
    Config::from_json5(&config.to_string()).map_err(|_| Error::failed("Zenoh refuses its configuration"))
}

pub(super) fn join(ports: &[u16], secret: &Path, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
    let (mut publishers, meter) = (BTreeMap::new(), Meter::default());
    for &end in ends {
        let (config, (reads, writes), deliver) = (config(end, ports[end.link], secret)?, end.topics(), deliver.clone());
        let open = || -> zenoh::Result<_> {
            let session = zenoh::open(config).wait()?;
            let subscriber = session.declare_subscriber(reads);
            subscriber.callback(move |sample| deliver(end.link, &sample.payload().to_bytes())).background().wait()?;
            // Blocking would hold up the thread that delivers, and the link protocol repairs a drop.
            let publisher = session.declare_publisher(writes).congestion_control(CongestionControl::Drop).wait()?;
            Ok((publisher, session))
        };
        publishers.insert(end.link, open().map_err(|cause| Error::failed(format!("cannot open Zenoh: {cause}")))?);
        if end.consumes {
            meter.watcher()(end.link, ports[end.link]);
        }
    }
    Ok((Box::new(move |link, frame| drop(publishers[&link].0.put(frame).wait())), meter))
}
