//! A node's dealings with the master, and the ports on which other nodes reach it.

use std::io;
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;

use flow::plan::Fault;
use flow::{Error, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use url::Url;

use super::{RETRY, tcpros, xmlrpc};

/// The most connections that one port serves at a time.
const MOST_CONNECTIONS: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Network {
    /// The URL of the ROS master, as in `ROS_MASTER_URI`.
    master: String,
    /// The IP address at which other nodes reach this one. By default, the one from which it reaches the master.
    #[serde(rename = "interface")]
    host: Option<IpAddr>,
}

impl Default for Network {
    fn default() -> Self {
        Self { master: "http://127.0.0.1:11311".into(), host: None }
    }
}

impl Network {
    pub fn check(&self) -> Result<(Url, Option<IpAddr>), Fault> {
        Fault::unless(
            !self.host.is_some_and(|host| host.is_unspecified()),
            "interface",
            "the address of one interface",
        )?;
        let url = Url::parse(&self.master).ok().filter(|url| url.scheme() == "http" && !url.authority().contains('@'));
        let url = url.ok_or_else(|| Fault::at(&["master"], "`master` must be a URL such as http://robot:11311"))?;
        Ok((url, self.host))
    }
}

/// This machine's address on the way to the master. Connecting a UDP socket sends nothing.
fn facing(master: &Url) -> io::Result<IpAddr> {
    // ROS listens on IPv4 alone unless it is told otherwise.
    let address = master.socket_addrs(|| None)?.into_iter().min_by_key(|address| address.is_ipv6());
    let address = address.ok_or(io::ErrorKind::NotFound)?;
    let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(address)?;
    Ok(socket.local_addr()?.ip())
}

pub struct Node {
    pub name: String,
    pub host: IpAddr,
    pub start: Start,
    master: Url,
}

impl Node {
    pub fn new(master: Url, host: Option<IpAddr>, start: Start) -> Result<Arc<Self>, Error> {
        let host = host.map_or_else(|| facing(&master), Ok);
        let host =
            host.map_err(|cause| Error::unavailable(format!("cannot find the ROS master at {master}: {cause}")))?;
        Ok(Arc::new(Self { name: format!("/mlflow_iot_{}", start.name), host, start, master }))
    }

    /// Opens a port, on which each connection is served by a thread of its own.
    pub fn listen(&self, serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Result<u16, Error> {
        let refused = |cause| Error::failed(format!("cannot listen on {}: {cause}; check `interface`", self.host));
        let (listener, serve) = (TcpListener::bind((self.host, 0)).map_err(refused)?, Arc::new(serve));
        let port = listener.local_addr().map_err(refused)?.port();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let serve = serve.clone();
                match stream {
                    Ok(_) if Arc::strong_count(&serve) > MOST_CONNECTIONS => {}
                    Ok(stream) => drop(thread::spawn(move || tcpros::prepare(&stream).and_then(|()| serve(stream)))),
                    Err(_) => thread::sleep(RETRY),
                }
            }
        });
        Ok(port)
    }

    /// Answers other nodes' calls, and gives the URL for them.
    pub fn offer(
        &self,
        answer: impl Fn(&str, &[Json]) -> Option<Json> + Send + Sync + 'static,
    ) -> Result<String, Error> {
        let master = self.master.to_string();
        let port = self.listen(move |stream| {
            xmlrpc::serve(&stream, |method, values| match method {
                "getPid" => Some(std::process::id().into()),
                "getMasterUri" => Some(master.as_str().into()),
                "getBusInfo" => Some(json!([])),
                _ => answer(method, values),
            })
        })?;
        Ok(format!("http://{}/", std::net::SocketAddr::new(self.host, port)))
    }

    /// Calls the master, as this node.
    pub fn ask(&self, method: &str, values: &[&str]) -> io::Result<Result<Json, String>> {
        let values: Vec<_> = [&*self.name].iter().chain(values).map(|value| json!(value)).collect();
        xmlrpc::call(self.master.as_str(), method, &values)
    }

    /// Registers again whenever the master does not know the node at `url`, as after a restart of the master.
    /// `goes_on` learns each time whether it is known.
    pub fn stay_registered(&self, url: &str, register: impl Fn() -> io::Result<()>, goes_on: impl Fn(bool) -> bool) {
        let mut is_registered = false;
        loop {
            let known = self.ask("lookupNode", &[&self.name]);
            let is_known = |known: Result<Json, _>| is_registered && known.is_ok_and(|known| known == url);
            let outcome = known.and_then(|known| if is_known(known) { Ok(()) } else { register() });
            match &outcome {
                Ok(()) if is_registered => {}
                Ok(()) => (self.start.tell)(format!("Registered as {} with {}", self.name, self.master)),
                Err(cause) => {
                    (self.start.tell)(format!("cannot use the ROS master at {}: {cause}; trying again", self.master));
                }
            }
            is_registered = outcome.is_ok();
            if !goes_on(is_registered) {
                return;
            }
            thread::park_timeout(RETRY);
        }
    }
}
