//! A run on several hosts. Each supervises its own share, and tells the hub how that is going. The hub admits those
//! whose plan is its own, gathers their measures, and says when the run is complete.

mod hub;
mod liaison;
mod outline;
mod share;
mod spoke;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use flow::plan::{Link, Plan};
use serde::{Deserialize, Serialize};

pub(crate) use self::liaison::{Liaison, Situation};
pub(crate) use self::outline::obstacle_to_edit;
pub use self::spoke::LIVE_INTERVAL;
use crate::Error;
use crate::links::Wire;
use crate::transport::{Deliver, End, Meter, Network};

/// A host that has been admitted, and the name of the hub's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meeting {
    pub host: String,
    pub run: String,
}

/// A process's ends, each with its link and the other host if that leads to one.
fn ends<'a>(plan: &'a Plan, process: &str) -> impl Iterator<Item = (End, Link, Option<&'a str>)> {
    let is_own = move |node: usize| plan.nodes[node].process == process;
    let own = plan.links().into_iter().enumerate().filter(move |(_, link)| is_own(link.from.node) || is_own(link.to));
    own.map(move |(at, link)| {
        let consumes = is_own(link.to);
        let other = plan.crossing(link).map(|hosts| hosts[usize::from(!consumes)].name.as_str());
        (End { link: at, consumes }, link, other)
    })
}

/// The other hosts with which a process has links.
pub(crate) fn peers(plan: &Plan, process: &str) -> BTreeSet<String> {
    ends(plan, process).filter_map(|(_, _, other)| other.map(String::from)).collect()
}

/// Opens a process's ends. Those that lead to another host wait for a meeting with it, and lose their frames until then.
/// `names` has each link's index in the whole plan, by which the transport and the meter know it.
pub(crate) fn join(
    plan: &Plan,
    process: &str,
    names: Vec<usize>,
    network: &Network,
    deliver: Deliver,
    meetings: mpsc::Receiver<Meeting>,
) -> Result<(Wire, Meter), Error> {
    let ends = ends(plan, process).map(|(end, link, other)| (End { link: names[end.link], ..end }, link, other));
    let ((far, near), known): ((Vec<_>, Vec<_>), _) = (ends.partition(|(_, _, other)| other.is_some()), names.clone());
    let deliver: Deliver =
        Arc::new(move |name, frame| known.binary_search(&name).map_or((), |link| deliver(link, frame)));
    let (wire, meter) = network.join(&near.iter().map(|(end, ..)| *end).collect::<Vec<_>>(), deliver.clone())?;
    if far.is_empty() {
        return Ok((Box::new(move |link, frame| wire(names[link], frame)), meter));
    }
    let lines: Arc<BTreeMap<_, _>> = Arc::new(far.iter().map(|(end, ..)| (end.link, OnceLock::new())).collect());
    let mut far: Vec<_> = far.into_iter().map(|(end, link, other)| (end, link, other.map(String::from))).collect();
    let (plan, network, counted, opened) = (plan.clone(), network.clone(), meter.clone(), lines.clone());
    thread::spawn(move || {
        for Meeting { host, run } in meetings {
            for (end, link, _) in far.extract_if(.., |(_, _, other)| other.as_ref() == Some(&host)) {
                match network.join_far(&plan, (end, link), &run, &deliver, &counted) {
                    Ok(line) => drop(opened[&end.link].set(line)),
                    Err(error) => crate::child::fail(error.to_string(), error.is_lasting()),
                }
            }
        }
    });
    let send = move |link: usize, frame| match lines.get(&names[link]) {
        Some(line) => line.get().map_or((), |send| send(frame)),
        None => wire(names[link], frame),
    };
    Ok((Box::new(send), meter))
}
