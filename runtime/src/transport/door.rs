//! The way from other hosts to the embedded broker, which knows neither certificates nor rights. The door ends TLS, and
//! lets a host publish and subscribe only within its scope.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use flow::lock;
use flow::plan::Host;
use rumqttc::{Connect, ConnectAuth, Packet};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::certificates::owner;
use super::{Network, remote};
use crate::Error;

/// For the handshake, and for any packet. Clients send one at least every ten seconds.
const PATIENCE: Duration = Duration::from_secs(30);
/// Refusals that are remembered, so that each is told once.
const REMEMBERED: usize = 1000;

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

struct Door {
    acceptor: TlsAcceptor,
    hosts: Vec<Host>,
    /// The broker's port, user and password.
    broker: (u16, String, String),
    largest: usize,
    told: Mutex<Vec<String>>,
}

impl Door {
    async fn read(&self, from: &mut (impl AsyncRead + Unpin), held: &mut BytesMut) -> Fallible<Packet> {
        loop {
            match Packet::read(held, self.largest) {
                Err(rumqttc::mqttbytes::Error::InsufficientBytes(lacking)) => held.reserve(lacking.max(4096)),
                read => return Ok(read?),
            }
            if tokio::time::timeout(PATIENCE, from.read_buf(held)).await?? == 0 {
                return Err("it has closed".into());
            }
        }
    }

    /// The packet as the broker is to get it, or why it may not pass.
    fn screen(&self, host: &Host, packet: Packet) -> Result<Packet, String> {
        let (scope, (_, username, password)) = (remote::scope(host), self.broker.clone());
        let is_within = match &packet {
            Packet::Connect(own) => {
                let auth = ConnectAuth::UsernamePassword { username, password: password.into() };
                let id = format!("{}.{}", host.name, own.client_id);
                return Ok(Packet::Connect(Connect { keep_alive: own.keep_alive, auth, ..Connect::new(id) }));
            }
            Packet::Publish(own) => own.topic.starts_with(scope.as_bytes()) && !own.retain,
            Packet::Subscribe(own) => own.filters.iter().all(|filter| filter.path.starts_with(&scope)),
            _ => true,
        };
        if is_within { Ok(packet) } else { Err(format!("`{}` may use only the topics under {scope}", host.name)) }
    }

    /// Serves one connection until it ends. Gives the reason if that was a refusal.
    async fn pass(&self, stream: TcpStream) -> Fallible<Option<String>> {
        stream.set_nodelay(true)?;
        let stream = match tokio::time::timeout(PATIENCE, self.acceptor.accept(stream)).await? {
            Err(cause) if cause.kind() == std::io::ErrorKind::InvalidData => return Ok(Some(cause.to_string())),
            accepted => accepted?,
        };
        let name = stream.get_ref().1.peer_certificates().and_then(|chain| owner(chain.first()?)).unwrap_or_default();
        let Some(host) = self.hosts.iter().find(|host| host.name == name) else {
            return Ok(Some(format!("the pipeline has no host `{}`", name.escape_debug())));
        };
        let broker = TcpStream::connect((Ipv4Addr::LOCALHOST, self.broker.0)).await?;
        broker.set_nodelay(true)?;
        let ((mut from_host, mut to_host), (mut from_broker, mut to_broker)) =
            (tokio::io::split(stream), broker.into_split());
        let inward = async {
            let (mut held, mut passed) = (BytesMut::new(), BytesMut::new());
            loop {
                match self.screen(host, self.read(&mut from_host, &mut held).await?) {
                    Ok(packet) => packet.write(&mut passed, self.largest)?,
                    Err(reason) => return Ok(Some(reason)),
                };
                to_broker.write_all_buf(&mut passed).await?;
            }
        };
        tokio::select! {
            ended = inward => ended,
            _ = tokio::io::copy(&mut from_broker, &mut to_host) => Ok(None),
        }
    }

    fn tell(&self, refusal: String) {
        let mut told = lock(&self.told);
        if told.len() < REMEMBERED && !told.contains(&refusal) {
            let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{refusal}\n").as_bytes());
            told.push(refusal);
        }
    }
}

/// Listens at this address for the `hosts`, and serves them in the background.
pub(super) fn open(network: &Network, address: SocketAddr, hosts: Vec<Host>) -> Result<(), Error> {
    let (runtime, (user, password)) = (super::mqtt::background()?, network.keys.user_and_password()?);
    let listener = runtime.block_on(TcpListener::bind(address));
    let listener = listener.map_err(|cause| Error::Refused(format!("cannot listen on {address}: {cause}")))?;
    let door = Arc::new(Door {
        acceptor: Arc::new(network.remote()?.credentials.server()?).into(),
        hosts,
        broker: (network.ports[0], user, password),
        largest: network.largest_packet(),
        told: Mutex::default(),
    });
    runtime.spawn(async move {
        loop {
            // It fails while the process has no file left to open.
            let Ok((stream, peer)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let door = door.clone();
            tokio::spawn(async move {
                if let Ok(Some(reason)) = door.pass(stream).await {
                    door.tell(format!("Refused a connection from {}: {reason}", peer.ip().to_canonical()));
                }
            });
        }
    });
    Ok(())
}
