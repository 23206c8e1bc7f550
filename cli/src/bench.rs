mod riot;

use std::time::Duration;

use flow::plan::Registry;
use report::{grouped, table};
use runtime::bench::{Bench, Layer, Measured, SMALLEST};
use runtime::transport::{Protocol, Transport};
use serde_json::json;

use crate::transport::{BrokerOptions, positive};
use crate::{Failure, print, tell};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measure round trips, throughput and overhead of TCP, Zenoh, MQTT and a run's links
    Links {
        /// Message sizes in bytes
        #[arg(long, value_delimiter = ',', default_value = "64,1024,20969,262144,1048576",
              value_parser = clap::value_parser!(u32).range(SMALLEST as i64..=1 << 20))]
        sizes: Vec<u32>,
        /// For how long round trips of each size are timed
        #[arg(long, default_value_t = 0.5, value_parser = positive)]
        seconds: f64,
        /// Print JSON, with each percentile, instead of a table
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        broker: BrokerOptions,
    },
    /// Measure RIoTBench's tasks and applications
    Riot(riot::Arguments),
}

const WAYS: [(&str, Layer, Protocol, u8); 7] = [
    ("tcp", Layer::Tcp, Protocol::Zenoh, 0),
    ("zenoh", Layer::Bare, Protocol::Zenoh, 0),
    ("mqtt-qos0", Layer::Bare, Protocol::Mqtt, 0),
    ("mqtt-qos1", Layer::Bare, Protocol::Mqtt, 1),
    ("links-zenoh", Layer::Links, Protocol::Zenoh, 0),
    ("links-mqtt-qos0", Layer::Links, Protocol::Mqtt, 0),
    ("links-mqtt-qos1", Layer::Links, Protocol::Mqtt, 1),
];

pub fn main(command: &Command, registry: &Registry) -> Result<(), Failure> {
    match command {
        Command::Links { sizes, seconds, json, broker } => links(sizes, *seconds, *json, broker),
        Command::Riot(arguments) => riot::main(arguments, registry),
    }
}

fn links(sizes: &[u32], seconds: f64, json: bool, broker: &BrokerOptions) -> Result<(), Failure> {
    let (usual, duration) = (broker.transport(Protocol::Mqtt)?, Duration::from_secs_f64(seconds.min(3600.0)));
    let (mut rows, mut results) = (Vec::new(), Vec::new());
    for (way, layer, protocol, qos) in WAYS {
        tell(format_args!("Measuring {way}"));
        let folder = tempfile::tempdir().map_err(Failure::run)?;
        let mut bench = Bench::start(layer, &Transport { protocol, qos, ..usual.clone() }, folder.path())?;
        let topic_length = (protocol == Protocol::Mqtt).then_some(bench.topic_length);
        for size in sizes {
            let Measured { rate, round_trips, lost, messages_per_second, overhead_bytes } =
                bench.measure(*size as usize, duration);
            let percentiles: Vec<_> =
                (0..=100).map(|percent| round_trips.quantile(f64::from(percent) / 100.0)).collect();
            let [p50, p99] = [50, 99].map(|percent| percentiles[percent].map_or("-".into(), grouped));
            let (megabytes, topic) = (
                messages_per_second * f64::from(*size) / 1e6,
                topic_length.map_or("-".into(), |length| length.to_string()),
            );
            rows.push(vec![
                way.into(),
                grouped((*size).into()),
                p50,
                p99,
                lost.to_string(),
                grouped(messages_per_second as u64),
                format!("{megabytes:.1}"),
                format!("{overhead_bytes:.1}"),
                topic,
            ]);
            results.push(json!({
                "way": way, "size": size, "rate": rate, "lost": lost, "messages_per_second": messages_per_second,
                "overhead_bytes": overhead_bytes, "topic_length": topic_length,
                "rtt_us": { "p50": percentiles[50], "p99": percentiles[99], "percentiles": percentiles },
            }));
        }
    }
    if json {
        let broker = usual.broker.map_or("embedded".into(), |broker| broker.address.to_string());
        return print(format_args!(
            "{}\n",
            json!({ "environment": report::environment(), "broker": broker, "results": results })
        ));
    }
    print(table(
        &["way", ">bytes", ">RTT p50 µs", ">p99 µs", ">lost", ">messages/s", ">MB/s", ">overhead B", ">topic B"],
        rows,
    ))
}
