//! A child's use of the CPU, of memory and of its links.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use flow::link::GREETING_INTERVAL;
use flow::lock;

use super::orders::{Report, report};
use crate::links::Links;
use crate::transport::Meter;

/// Reports what the process has used, each time since the time before.
pub(super) struct Accountant {
    links: Option<Arc<Links>>,
    meter: Meter,
    cpu_seconds: f64,
}

impl Accountant {
    pub fn start(links: Option<Arc<Links>>, meter: Meter, interval: Duration) -> Arc<Mutex<Self>> {
        let accountant = Arc::new(Mutex::new(Self { links, meter, cpu_seconds: 0.0 }));
        let own = accountant.clone();
        let spawned = thread::Builder::new().name("accountant".into()).spawn(move || {
            // Soon at first, so that a short run need not wait for its figures.
            for pause in (1..20).map(|reports| GREETING_INTERVAL * reports * 4).chain(std::iter::repeat(interval)) {
                lock(&own).report();
                thread::sleep(pause);
            }
        });
        spawned.expect("a thread can be started");
        accountant
    }

    fn report(&mut self) {
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let (cpu_seconds, status) =
            (cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9, fs::read_to_string("/proc/self/status"));
        let kilobytes =
            |field| status.as_ref().ok()?.split(field).nth(1)?.split_whitespace().next()?.parse::<u64>().ok();
        report(&Report::Usage {
            traffic: self.links.as_ref().map(|links| links.take_traffic()).unwrap_or_default(),
            wire_bytes: self.meter.read(),
            cpu_seconds: cpu_seconds - std::mem::replace(&mut self.cpu_seconds, cpu_seconds),
            memory_bytes: kilobytes("VmRSS:").unwrap_or(0) << 10,
            peak_memory_bytes: kilobytes("VmHWM:").unwrap_or(0) << 10,
        });
    }
}

pub(super) fn account(accountant: Option<&Arc<Mutex<Accountant>>>) {
    accountant.inspect(|accountant| lock(accountant).report());
    report(&Report::Accounted);
}
