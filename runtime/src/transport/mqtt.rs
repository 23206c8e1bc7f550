//! MQTT 3.1.1. The link protocol gives the guarantees, so the broker need keep nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use connectors::mqtt::{Broker, client, runtime};
use flow::link::CHUNK;
use rumqttc::{AsyncClient, Event, Packet, PublishOptions, QoS};

use super::{Deliver, End, Meter, Network, random_name};
use crate::Error;
use crate::links::Wire;

const RETRY: Duration = Duration::from_millis(50);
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

pub(super) fn join(network: &Network, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
    let Network { transport, keys, run, prefix, .. } = network;
    let (runtime, meter, mut clients) = (runtime()?, Meter::default(), BTreeMap::new());
    let embedded = Broker::on_loopback(network.ports[0], keys.identity.clone().map(|(certificate, _)| certificate));
    let (broker, qos) =
        (transport.broker.as_ref().unwrap_or(&embedded), rumqttc::qos(transport.qos).map_err(Error::failed)?);
    for &end in ends {
        let name = format!("mi{run}{}{}", if end.consumes { 'c' } else { 'p' }, end.link);
        let (mut options, meter) = (broker.options(name, network.largest_packet())?, meter.clone());
        if transport.broker.is_none() {
            let (user, password) = keys.user_and_password()?;
            options.set_credentials(user, password);
        }
        options.set_socket_connector(move |host, network| {
            let meter = meter.clone();
            async move {
                let stream = rumqttc::default_socket_connect(host, network).await?;
                meter.watch(stream.local_addr()?.port(), end.link);
                Ok(stream)
            }
        });
        let ((client, mut events), (reads, writes), deliver) = (client(options), end.topics(), deliver.clone());
        let (reads, subscriber) = (format!("{prefix}/{reads}"), client.clone());
        runtime.spawn(async move {
            let mut subscribed = true;
            loop {
                match events.poll().await {
                    Ok(Event::Incoming(Packet::ConnAck(_))) => subscribed = false,
                    Ok(Event::Incoming(Packet::Publish(message))) => deliver(end.link, &message.payload),
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
                subscribed = subscribed || subscriber.try_subscribe(reads.as_str(), qos).is_ok();
            }
        });
        clients.insert(end.link, (client, format!("{prefix}/{writes}")));
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok((Box::new(move |link, frame| publish(&clients[&link].0, &clients[&link].1, qos, frame)), meter))
}
