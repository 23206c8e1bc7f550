//! MQTT 3.1.1 at QoS 0. The link protocol gives the guarantees, so the broker need keep nothing.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use connectors::mqtt::{Broker, client, runtime};
use flow::link::CHUNK;
use rumqttc::{AsyncClient, Event, Packet, PublishOptions, QoS};

use super::{Deliver, End, Meter, credentials, random_name};
use crate::Error;
use crate::links::Wire;

pub(super) const MAX_PACKET: usize = 2 * CHUNK;
const RETRY: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(4);

/// A full queue loses the frame, as a wire may.
fn publish(client: &AsyncClient, topic: &str, frame: Vec<u8>) {
    let _ = client.try_publish(topic, frame, PublishOptions::new(QoS::AtMostOnce));
}

/// Sends a message of the largest size through the broker and back.
pub(super) fn check(broker: &Broker) -> Result<(), Error> {
    let run = random_name()?[..8].to_owned();
    let ((client, mut events), topic) =
        (client(broker.options(format!("mi{run}"), MAX_PACKET)?), format!("mlflow-iot/{run}/check"));
    let mut trouble = "it does not answer".to_owned();
    let echo = async {
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    trouble = format!("it does not pass on messages of {} KB under mlflow-iot/#", (CHUNK >> 10) + 1);
                    let _ = client.try_subscribe(topic.as_str(), QoS::AtMostOnce);
                }
                Ok(Event::Incoming(Packet::SubAck(_))) => publish(&client, &topic, vec![0; CHUNK + 64]),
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

pub(super) fn join(
    broker: &Broker,
    secret: Option<&Path>,
    run: &str,
    ends: &[End],
    deliver: Deliver,
) -> Result<(Wire, Meter), Error> {
    let (runtime, meter, mut clients) = (runtime()?, Meter::default(), BTreeMap::new());
    for &end in ends {
        let mut options =
            broker.options(format!("mi{run}{}{}", if end.consumes { 'c' } else { 'p' }, end.link), MAX_PACKET)?;
        if let Some((user, password)) = secret.map(credentials).transpose()? {
            options.set_credentials(user, password);
        }
        let watch = meter.watcher();
        options.set_socket_connector(move |host, network| {
            let watch = watch.clone();
            async move {
                let stream = rumqttc::default_socket_connect(host, network).await?;
                watch(end.link, stream.local_addr()?.port());
                Ok(stream)
            }
        });
        let ((client, mut events), (reads, writes), deliver) = (client(options), end.topics(), deliver.clone());
        let (reads, subscriber) = (format!("mlflow-iot/{run}/{reads}"), client.clone());
        runtime.spawn(async move {
            let mut subscribed = true;
            loop {
                match events.poll().await {
                    Ok(Event::Incoming(Packet::ConnAck(_))) => subscribed = false,
                    Ok(Event::Incoming(Packet::Publish(message))) => deliver(end.link, &message.payload),
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
                subscribed = subscribed || subscriber.try_subscribe(reads.as_str(), QoS::AtMostOnce).is_ok();
            }
        });
        clients.insert(end.link, (client, format!("mlflow-iot/{run}/{writes}")));
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok((Box::new(move |link, frame| publish(&clients[&link].0, &clients[&link].1, frame)), meter))
}
