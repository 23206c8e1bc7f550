//! The whole graph in virtual time, with lost frames, killed processes and power cuts.

mod disk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow::plan::{Plan, Registry, Surroundings, compile};
use flow::{Record, Time, batch};
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use runtime::disk::Files;
use runtime::worker::{Room, Worker};
use runtime::{Error, log};

use self::disk::FragileDisk;
use crate::support::{Random, TINY, effort};

/// Small enough for logs to roll over and for stages to be held back.
const ROOM: Room = Room { segment: 600, backlog: 4000, batch: 50, piece: 3000 };
const TICK: Duration = Duration::from_millis(4);

/// A frame on its way: its link, the process that sent it, and its bytes.
type Air = Arc<Mutex<Vec<(usize, usize, Vec<u8>)>>>;

struct Process<'a> {
    name: &'a str,
    disk: Arc<FragileDisk>,
    worker: Option<Worker<'a>>,
    is_done: bool,
}

struct World<'a> {
    plan: &'a Plan,
    registry: &'a Registry,
    processes: Vec<Process<'a>>,
    air: Air,
    random: Random,
    now: Duration,
    crashes: u32,
}

/// The predictions, and the rounds and models as they are stored.
#[derive(Debug, Default, PartialEq)]
struct Results {
    predictions: Vec<Record>,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl World<'_> {
    fn work(&mut self, at: usize) -> Result<(), Error> {
        let (process, random) = (&mut self.processes[at], &mut self.random);
        let Some(worker) = &mut process.worker else {
            let files = Files::new(process.disk.clone(), Path::new("/"));
            let (worker, air) = (Worker::open(self.plan, self.registry, process.name, files, ROOM)?, self.air.clone());
            worker.links.connect(Box::new(move |link, frame| air.lock().unwrap().push((link, at, frame))));
            process.worker = Some(worker);
            return Ok(());
        };
        let moved = worker.turn(self.now, Time(0), || random.random_ratio(9, 10))?;
        if !moved || random.random() {
            worker.flush()?;
            worker.links.tick(self.now);
        }
        if (moved && random.random_ratio(1, 3)) || (worker.dataflow.has_ended() && !process.is_done) {
            worker.checkpoint()?;
            process.is_done = worker.dataflow.has_ended();
        }
        Ok(())
    }

    fn crash(&mut self, at: usize, loses_power: bool) {
        let process = &mut self.processes[at];
        (process.worker, process.is_done, self.crashes) = (None, false, self.crashes + 1);
        let mut disk = process.disk.0.lock().unwrap();
        disk.fuse = None;
        if loses_power {
            disk.cut_power(&mut self.random);
        }
    }

    fn carry_frames(&mut self, loss: f64) {
        let (frames, links) = (std::mem::take(&mut *self.air.lock().unwrap()), self.plan.links());
        for (link, sender, frame) in frames {
            let ends = [links[link].from.node, links[link].to].map(|node| self.plan.nodes[node].process.as_str());
            let receiver = self
                .processes
                .iter()
                .find(|other| ends.contains(&other.name) && other.name != self.processes[sender].name);
            if let Some(worker) = receiver.unwrap().worker.as_ref().filter(|_| !self.random.random_bool(loss)) {
                worker.links.deliver(link, &frame, self.now);
            }
            // A frame that stays in the air arrives late or twice.
            if self.random.random_bool(loss) {
                self.air.lock().unwrap().push((link, sender, frame));
            }
        }
    }

    fn results(&self) -> Results {
        let schema =
            &self.plan.outlet(self.plan.outlets().find(|outlet| self.plan.outlet(*outlet).kept).unwrap()).schema;
        let mut results = Results::default();
        for process in &self.processes {
            for (path, bytes) in process.disk.0.lock().unwrap().files() {
                if path.starts_with("/results") {
                    for entry in log::entries(bytes, results.predictions.len() as u64) {
                        results.predictions.extend(batch::decode(&entry.unwrap().0.bytes, schema).unwrap());
                    }
                } else if !path.starts_with("/state") {
                    results.files.insert(path.clone(), bytes.into());
                }
            }
        }
        results
    }
}

/// Runs the plan to its end, under faults if there is a seed. Also gives the number of crashes.
fn simulate(plan: &Plan, registry: &Registry, seed: Option<u64>) -> (Results, u32) {
    let process = |name| Process { name, disk: Arc::default(), worker: None, is_done: false };
    let (processes, mut random) =
        (plan.processes().into_iter().map(process).collect(), Random::seed_from_u64(seed.unwrap_or(0)));
    let (loss, danger) = seed.map_or((0.0, 0.0), |_| (random.random_range(0.0..0.2), random.random_range(0.0..0.08)));
    let mut world = World { plan, registry, processes, air: Air::default(), random, now: Duration::ZERO, crashes: 0 };
    while !world.processes.iter().all(|process| process.is_done) {
        world.now += TICK;
        assert!(world.now < Duration::from_secs(600), "seed {seed:?} is stuck");
        let at = world.random.random_range(0..world.processes.len());
        if world.random.random_bool(danger) && !world.processes[at].is_done {
            // A checkpoint takes some 20 operations, so the crash falls on each of them in turn.
            world.processes[at].disk.0.lock().unwrap().fuse.get_or_insert(world.random.random_range(0..40));
        }
        match world.work(at) {
            Ok(()) => world.carry_frames(loss),
            Err(Error::DiskFull(_)) if world.random.random_ratio(1, 20) => {
                (0..world.processes.len()).for_each(|at| world.crash(at, true))
            }
            Err(Error::DiskFull(_)) => {
                let loses_power = world.random.random();
                world.crash(at, loses_power);
            }
            Err(error) => panic!("seed {seed:?}, `{}`: {error}", world.processes[at].name),
        }
    }
    let crashes = world.crashes;
    (0..world.processes.len()).for_each(|at| world.crash(at, true));
    (world.results(), crashes)
}

#[test]
fn every_seed_of_faults_gives_the_results_of_a_calm_run() {
    let registry = mlflow_iot::registry();
    let plan = compile(TINY, &Surroundings::default(), &registry).unwrap();
    let (calm, _) = simulate(&plan, &registry, None);
    assert!(calm.predictions.len() > 300 && calm.files.len() > 4, "{:?}", calm.files.keys());
    let crashes = |seed| {
        let (results, crashes) = simulate(&plan, &registry, Some(seed));
        assert!(results.predictions == calm.predictions, "seed {seed} predicts differently");
        assert!(results.files == calm.files, "seed {seed} stores {:?}", results.files.keys());
        u64::from(crashes)
    };
    let seeds = 50 * effort();
    let crashes: u64 = (0..seeds).into_par_iter().map(crashes).sum();
    println!("{seeds} seeds, {crashes} crashes");
    assert!(crashes > 5 * seeds);
}
