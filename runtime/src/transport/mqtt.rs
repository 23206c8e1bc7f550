//! MQTT 3.1.1. The link protocol gives the guarantees, so the broker need keep nothing.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use connectors::mqtt::{Broker, client};
use connectors::runtime;
use flow::link::CHUNK;
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, PublishOptions, QoS};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::remote::{Line, Route};
use super::{Deliver, End, Meter, Network, random_name};
use crate::Error;
use crate::links::Wire;

const FIRST_RETRY: Duration = Duration::from_millis(30);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(4);

/// A full queue loses the frame, as a wire may.
fn publish(client: &AsyncClient, topic: &str, qos: QoS, frame: Vec<u8>) {
    let _ = client.try_publish(topic, frame, PublishOptions::new(qos));
}

/// Sends a message of the largest size through the broker and back.
pub(super) fn check(broker: &Broker) -> Result<(), Error> {
    let run = random_name()?[..8].to_owned();
    let ((client, mut events), topic) =
        (client(broker.options(format!("mi{run}"), 2 * CHUNK)?), format!("mlflow-iot/{run}/check"));
    let mut trouble = "it does not answer".to_owned();
    let echo = async {
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    trouble = format!("it does not pass on messages of {} KB under mlflow-iot/#", (CHUNK >> 10) + 1);
                    let _ = client.try_subscribe(topic.as_str(), QoS::AtMostOnce);
                }
                Ok(Event::Incoming(Packet::SubAck(_))) => {
                    publish(&client, &topic, QoS::AtMostOnce, vec![0; CHUNK + 64])
                }
                Ok(Event::Incoming(Packet::Publish(_))) => return Ok(()),
                Ok(_) => {}
                Err(cause) => return Err(cause.to_string()),
            }
        }
    };
    let runtime = runtime()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, echo).await });
    // A name lookup that hangs must not hold up the message.
    runtime.shutdown_background();
    let named = |cause| Error::failed(format!("cannot use the MQTT broker at {}: {cause}", broker.address));
    outcome.unwrap_or(Err(trouble)).map_err(named)
}

/// The thread in which all of a process's connections are served.
pub(super) fn background() -> Result<&'static Handle, Error> {
    static HANDLE: OnceLock<Handle> = OnceLock::new();
    if let Some(handle) = HANDLE.get() {
        return Ok(handle);
    }
    let runtime = runtime()?;
    Ok(HANDLE.get_or_init(|| {
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        handle
    }))
}

/// Ends a connection when it is dropped.
struct Open(AsyncClient, AbortHandle);

impl Open {
    fn client(&self) -> &AsyncClient {
        &self.0
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.1.abort();
    }
}

/// Connects, and connects again, in the background.
fn connect(network: &Network, mut options: MqttOptions, route: Route) -> Result<Line, Error> {
    let (Route { reads, hear, metered, trouble, .. }, qos) =
        (route, rumqttc::qos(network.transport.qos).map_err(Error::failed)?);
    options.set_socket_connector(move |host, network| {
        let metered = metered.clone();
        async move {
            let stream = rumqttc::default_socket_connect(host, network).await?;
            let port = stream.local_addr()?.port();
            metered.inspect(|(meter, link)| meter.watch(port, *link));
            Ok(stream)
        }
    });
    let (client, mut events) = client(options);
    let subscriber = client.clone();
    let task = background()?.spawn(async move {
        let (mut subscribed, mut pause) = (true, FIRST_RETRY);
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => subscribed = false,
                Ok(Event::Incoming(Packet::Publish(message))) => {
                    pause = FIRST_RETRY;
                    hear(str::from_utf8(&message.topic).unwrap_or_default(), &message.payload);
                }
                Ok(_) => {}
                Err(cause) => {
                    trouble.iter().for_each(|trouble| trouble(cause.to_string()));
                    tokio::time::sleep(pause).await;
                    pause = pause.mul_f32(1.25).min(LONGEST_RETRY);
                }
            }
            subscribed = subscribed || subscriber.try_subscribe(reads.as_str(), qos).is_ok();
        }
    });
    let open = Open(client, task.abort_handle());
    Ok(Box::new(move |topic, frame| publish(open.client(), topic, qos, frame)))
}

/// A connection of a link between hosts. Nobody can guess its name, and so displace it.
pub(super) fn dial(network: &Network, broker: &Broker, route: Route) -> Result<Line, Error> {
    connect(network, broker.options(format!("mi{}", &random_name()?[..20]), network.largest_packet())?, route)
}

pub(super) fn join(network: &Network, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
    let (Network { transport, keys, run, prefix, .. }, meter, mut lines) = (network, Meter::default(), BTreeMap::new());
    let embedded = Broker::on_loopback(network.ports[0], keys.identity.clone().map(|(certificate, _)| certificate));
    for &end in ends {
        let name = format!("mi{run}{}{}", if end.consumes { 'c' } else { 'p' }, end.link);
        let mut options = transport.broker.as_ref().unwrap_or(&embedded).options(name, network.largest_packet())?;
        if transport.broker.is_none() {
            let (user, password) = keys.user_and_password()?;
            options.set_credentials(user, password);
        }
        let route = Route::of(end, &format!("{prefix}/{}", end.link), &deliver, Some(&meter));
        lines.insert(end.link, (route.writes.clone().unwrap_or_default(), connect(network, options, route)?));
    }
    Ok((Box::new(move |link, frame| lines[&link].1(&lines[&link].0, frame)), meter))
}
