use std::path::PathBuf;

use flow::plan::Registry;
use report::{Comparison, Progress, Summary, Trial};
use runtime::RunFolder;
use runtime::supervisor::{Ending, supervise};
use runtime::transport::Protocol;
use serde_json::json;

use crate::node::HostOptions;
use crate::pipeline::Pipeline;
use crate::run::new_folder;
use crate::transport::LinkOptions;
use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pipeline: Pipeline,
    /// A new folder for the results [default: runs/DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The number of runs over each transport
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    links: LinkOptions,
}

pub fn main(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let mut plan = arguments.pipeline.plan_to_run(registry)?;
    let seat = arguments.host.seat(&mut plan, &arguments.pipeline.pipeline)?;
    if plan.is_live() {
        return Err(Failure::call("a live pipeline cannot be repeated; name a log with --data"));
    }
    let transport = |protocol| arguments.links.transport(protocol, seat.as_ref());
    let mut transports = [transport(Protocol::Zenoh)?, transport(Protocol::Mqtt)?];
    let out = arguments.out.map_or_else(new_folder, Ok)?;
    if out.is_file() || out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::call(format!("{} is not a new or empty folder, and is left as it is", out.display())));
    }
    let mut trials = [Vec::new(), Vec::new()];
    for repeat in 1..=arguments.repeats {
        // Each goes first in turn, so that a machine which warms up or slows down favours neither.
        for side in if repeat % 2 == 1 { [0, 1] } else { [1, 0] } {
            let transport = &mut transports[side];
            transport.remote.iter_mut().for_each(|remote| remote.trial = format!("{repeat} of {}", arguments.repeats));
            tell(format_args!("Repeat {repeat} of {} over {}", arguments.repeats, transport.name()));
            let run =
                RunFolder::claim(&out.join(format!("{}-{repeat}", transport.name())), plan.clone(), registry, tell)?;
            let mut progress = Progress::new(&plan).recording();
            if supervise(&run, transport, arguments.links.speed, &mut progress)? == Ending::Interrupted {
                return Err(Failure::interrupted());
            }
            trials[side].push(Trial {
                summary: Summary::of(&run, true)?,
                measures: run.measures()?,
                moments: progress.into_moments(),
                hops: plan.links().into_iter().map(|link| transport.hops_of(&plan, link)).collect(),
            });
            run.finish()?;
        }
    }
    if let Some(hub) = plan.hub().filter(|_| !plan.sees_all()) {
        tell(format_args!("All runs are complete, and `{}` has the comparison.", hub.name));
        return Ok(());
    }
    let mqtt = &transports[1];
    let broker = mqtt.broker.as_ref().or(mqtt.remote.as_ref().and_then(|remote| remote.broker.as_ref()));
    let settings = json!({
        "pipeline": arguments.pipeline.pipeline.file_name().map(|name| name.to_string_lossy()),
        "speed": arguments.links.speed.map_or(json!("full"), |speed| json!(speed)),
        "hosts": plan.here.as_ref().map_or(1, |_| plan.hosts.len()),
        "broker": broker.map_or("embedded".into(), |broker| format!("{}, whose CPU and memory are not counted", broker.address)),
        "qos": mqtt.qos,
        "zenoh": if mqtt.router { "router" } else { "peers" },
        "tls": mqtt.tls,
        "batching": mqtt.batching,
        "delay_ms": mqtt.delay.as_secs_f64() * 1e3,
    });
    let comparison = Comparison::new(&trials, settings);
    comparison.write(&out)?;
    print(format_args!("{comparison}Results: {}\n", out.display()))?;
    if comparison.same_digest { Ok(()) } else { Err(Failure::run("the runs' digests differ")) }
}
