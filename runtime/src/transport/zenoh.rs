//! Zenoh. Between peers, a link's consumer listens on loopback and its producer dials it. A router listens on a
//! port for each end. A host with an address has one more router, for the others.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use flow::plan::Host;
use serde_json::{Value as Json, json};
use zenoh::qos::CongestionControl;
use zenoh::{Config, Session, Wait};

use super::remote::{self, Line, Remote, Route};
use super::{Deliver, End, Meter, Network};
use crate::Error;
use crate::links::Wire;

const PATIENCE: Duration = Duration::from_secs(3);

/// A session that dials these endpoints or listens on them, and looks for no others.
fn config(mode: &str, endpoints: Vec<String>, listens: bool) -> Json {
    let (listen, connect) = if listens { (endpoints, vec![]) } else { (vec![], endpoints) };
    let retry = json!({ "period_init_ms": 10, "period_max_ms": 200, "period_increase_factor": 1.5 });
    json!({
        "mode": mode,
        "listen": { "endpoints": listen },
        "connect": { "endpoints": connect, "timeout_ms": -1, "exit_on_failure": false, "retry": retry },
        "scouting": { "multicast": { "enabled": false }, "gossip": { "enabled": false }, "delay": 0 },
        "open": { "return_conditions": { "connect_scouted": false, "declares": false } },
        "timestamping": { "enabled": false },
        "transport": {
            "unicast": { "max_sessions": 100_000 },
            // Room for a link's whole window, so that nothing is dropped while the consumer keeps up.
            "link": { "tx": { "queue": { "size": { "data": 16 } } } },
        },
    })
}

fn open(config: Json) -> Result<Session, Error> {
    let config =
        Config::from_json5(&config.to_string()).map_err(|_| Error::failed("Zenoh refuses its configuration"))?;
    zenoh::open(config).wait().map_err(cannot_open)
}

fn cannot_open(cause: zenoh::Error) -> Error {
    Error::failed(format!("cannot open Zenoh: {cause}"))
}

fn open_near(network: &Network, mode: &str, ports: &[u16], listens: bool) -> Result<Session, Error> {
    let ((user, password), (certificate, key)) =
        (network.keys.user_and_password()?, network.keys.identity.clone().unzip());
    let scheme = if key.is_some() { "tls" } else { "tcp" };
    let mut config = config(mode, ports.iter().map(|port| format!("{scheme}/127.0.0.1:{port}")).collect(), listens);
    config["transport"]["auth"] =
        json!({ "usrpwd": { "user": user, "password": password, "dictionary_file": network.keys.secret } });
    config["transport"]["link"]["tls"] =
        json!({ "root_ca_certificate": certificate, "listen_certificate": certificate, "listen_private_key": key });
    open(config)
}

fn far_config(Remote { credentials: own, .. }: &Remote, mode: &str, address: String, listens: bool) -> Json {
    let mut config = config(mode, vec![format!("tls/{address}")], listens);
    config["connect"]["retry"]["period_max_ms"] = 1000.into();
    config["transport"]["link"]["tls"] = json!({
        "root_ca_certificate": own.authority(),
        "enable_mtls": true,
        "close_link_on_expiration": true,
        "listen_certificate": own.certificate(),
        "listen_private_key": own.key(),
        "connect_certificate": own.certificate(),
        "connect_private_key": own.key(),
    });
    config
}

fn attach(session: Session, route: Route, congestion: CongestionControl, batching: bool) -> Result<Line, Error> {
    let Route { reads, hear, writes, metered, .. } = route;
    if let Some((meter, link)) = metered {
        let watch = move |event: zenoh::session::LinkEvent| {
            let own = event.link().src().address().as_str().parse::<SocketAddr>();
            own.into_iter().for_each(|own| meter.watch(own.port(), link));
        };
        session.info().link_events_listener().history(true).callback(watch).background().wait().map_err(cannot_open)?;
    }
    let subscriber = session.declare_subscriber(reads.replace('+', "*"));
    let subscriber = subscriber.callback(move |sample| hear(sample.key_expr(), &sample.payload().to_bytes()));
    subscriber.background().wait().map_err(cannot_open)?;
    let publisher = writes.map(|key| session.declare_publisher(key).congestion_control(congestion).express(!batching));
    let publisher = publisher.map(Wait::wait).transpose().map_err(cannot_open)?;
    Ok(Box::new(move |key, frame| match &publisher {
        Some(publisher) => drop(publisher.put(frame).wait()),
        None => drop(session.put(key, frame).congestion_control(congestion).wait()),
    }))
}

pub(super) fn join(network: &Network, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
    let (mut lines, meter) = (BTreeMap::new(), Meter::default());
    for &end in ends {
        let session = if network.transport.router {
            open_near(network, "client", &[network.ports[2 * end.link + usize::from(end.consumes)]], false)?
        } else {
            if end.consumes {
                meter.watch(network.ports[end.link], end.link);
            }
            open_near(network, "peer", &[network.ports[end.link]], end.consumes)?
        };
        // Blocking would hold up the thread that delivers, and the link protocol repairs a drop.
        let congestion = if network.bare { CongestionControl::Block } else { CongestionControl::Drop };
        let route = Route::of(end, &end.link.to_string(), &deliver, None);
        lines.insert(end.link, attach(session, route, congestion, network.transport.batching)?);
    }
    Ok((Box::new(move |link, frame| lines[&link]("", frame)), meter))
}

pub(super) fn dial(remote: &Remote, via: &Host, batching: bool, route: Route) -> Result<Line, Error> {
    let (name, port) = remote.place(via)?;
    let address = if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") };
    attach(open(far_config(remote, "client", address, false))?, route, CongestionControl::Drop, batching)
}

/// Why a host cannot be dialled, which Zenoh does not tell.
pub(super) fn obstacle(remote: &Remote, via: &Host) -> Option<String> {
    let handshake = || -> Result<(), Box<dyn std::error::Error>> {
        let (name, port) = remote.place(via)?;
        let attempts = (name.as_str(), port).to_socket_addrs()?.map(|at| TcpStream::connect_timeout(&at, PATIENCE));
        let mut stream = attempts.reduce(Result::or).ok_or("its name has no address")??;
        let mut tls = rustls::ClientConnection::new(remote.credentials.client()?.into(), name.try_into()?)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        tls.complete_io(&mut stream).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => "it does not answer".into(),
            _ => cause.to_string(),
        })?;
        // A refusal of this host's certificate comes only after the handshake.
        stream.set_read_timeout(Some(PATIENCE / 6))?;
        match rustls::Stream::new(&mut tls, &mut stream).read(&mut [0]) {
            Err(cause) if cause.kind() == ErrorKind::InvalidData => Err(cause.into()),
            _ => Ok(()),
        }
    };
    handshake().err().map(|cause| cause.to_string())
}

/// The router for the run's own processes.
pub(super) fn route(network: &Network, meter: &Meter) -> Result<Session, Error> {
    let ports = || network.ports.iter().enumerate().filter(|(_, port)| **port > 0);
    ports().for_each(|(end, port)| meter.watch(*port, end / 2));
    open_near(network, "router", &ports().map(|(_, port)| *port).collect::<Vec<_>>(), true)
}

/// The router for the `hosts`, which lets each use only the keys of its scope.
pub(super) fn route_hosts(remote: &Remote, address: SocketAddr, hosts: &[Host]) -> Result<Session, Error> {
    let mut config = far_config(remote, "router", address.to_string(), true);
    let each = |entry: fn(&Host) -> Json| hosts.iter().map(entry).collect::<Vec<_>>();
    config["access_control"] = json!({
        "enabled": true,
        "default_permission": "deny",
        "rules": each(|host| json!({
            "id": host.name,
            "messages": ["put", "declare_subscriber"],
            "flows": ["ingress", "egress"],
            "permission": "allow",
            "key_exprs": [remote::scope(host) + "**"],
        })),
        "subjects": each(|host| json!({ "id": host.name, "cert_common_names": [host.name] })),
        "policies": each(|host| json!({ "rules": [host.name], "subjects": [host.name] })),
    });
    // Zenoh's own message would name its source files.
    std::net::TcpListener::bind(address)
        .map_err(|cause| Error::Refused(format!("cannot listen on {address}: {cause}")))?;
    open(config)
}
