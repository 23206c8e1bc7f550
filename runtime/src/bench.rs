//! Measures round trips, throughput and overhead between two processes, with and without the link protocol.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use flow::Time;
use flow::link::{self, Delivery, GREETING_INTERVAL};
use serde::{Deserialize, Serialize};

use crate::allocator::Heap;
use crate::child::{Order, give, spawn};
use crate::disk::{Files, RealDisk};
use crate::links::{Links, Outbound};
use crate::log::{Extent, Log};
use crate::transport::{End, Meter, Network, Protocol, Transport};
use crate::worker::Room;
use crate::{Error, Timings};

/// A message starts with one of these, which says how it is to be answered, and then its number.
const WHOLE: u8 = 0;
const BRIEF: u8 = 1;
const SILENT: u8 = 2;
pub const SMALLEST: usize = 9;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    /// A socket, with four bytes of length before each message.
    Tcp,
    /// The transport's own publish and subscribe.
    Bare,
    /// A run's log and link protocol on top of the transport.
    Links,
}

/// What one size of message gave.
pub struct Measured {
    /// Messages per second, while round trips were timed.
    pub rate: f64,
    pub round_trips: Timings,
    /// Round trips that were not answered.
    pub lost: u64,
    pub messages_per_second: f64,
    /// Per message, in both directions of the sender's connection.
    pub overhead_bytes: f64,
}

type Speak = Box<dyn Fn(Vec<u8>) + Send + Sync>;
type Hear = Arc<dyn Fn(&[u8]) + Send + Sync>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    layer: Layer,
    network: Network,
    folder: PathBuf,
}

impl Setup {
    fn tcp(&self, is_near: bool, hear: Hear) -> std::io::Result<(Speak, Meter)> {
        let (address, meter) = ((Ipv4Addr::LOCALHOST, self.network.ports[0]), Meter::default());
        meter.watch(address.1, 0);
        let dial = || TcpStream::connect(address).inspect_err(|_| thread::sleep(GREETING_INTERVAL));
        let stream = match is_near {
            true => TcpListener::bind(address)?.accept()?.0,
            false => (0..500).find_map(|_| dial().ok()).map_or_else(dial, Ok)?,
        };
        stream.set_nodelay(true)?;
        let (mut reader, mut length, mut message) = (BufReader::new(stream.try_clone()?), [0; 4], Vec::new());
        thread::spawn(move || -> std::io::Result<()> {
            loop {
                reader.read_exact(&mut length)?;
                message.resize((u32::from_le_bytes(length) as usize).min(2 << 20), 0);
                reader.read_exact(&mut message)?;
                hear(&message);
            }
        });
        Ok((
            Box::new(move |message| {
                drop((&stream).write_all(&[&(message.len() as u32).to_le_bytes()[..], &message].concat()))
            }),
            meter,
        ))
    }

    /// Link 0 leads away from the near side, and link 1 back.
    fn links(&self, is_near: bool, hear: Hear) -> Result<(Speak, Meter), Error> {
        let (there, back, epoch) = (usize::from(!is_near), usize::from(is_near), Instant::now());
        let files = Files::new(Arc::new(RealDisk), &self.folder);
        let log = Log::open(&files, there.to_string().into(), 0, Room::default().segment, Extent::default())?;
        let outbound = Outbound { log: 0, sender: link::Sender::new(0), may_lag: false };
        let links =
            Arc::new(Links::new(vec![log], [(there, outbound)].into(), [(back, link::Receiver::new(0))].into()));
        let (for_wire, for_reader) = (links.clone(), links.clone());
        // A Zenoh consumer is the end that listens. A broker keeps more of what a producer sends.
        let is_zenoh = self.network.transport.protocol == Protocol::Zenoh;
        let ends = [0, 1].map(|link| End { link, consumes: if is_zenoh { is_near } else { link == back } });
        let (wire, meter) =
            self.network.join(&ends, Arc::new(move |link, frame| for_wire.deliver(link, frame, epoch.elapsed())))?;
        links.connect(wire);
        thread::spawn(move || {
            let (links, mut taken, mut trimmed) = (for_reader, 0, Instant::now());
            // It ends with the last other user of the links but their own wire.
            while Arc::strong_count(&links) > 2 {
                while let Some(Delivery::Batch { bytes, .. }) = links.take(back, epoch.elapsed()) {
                    hear(&bytes);
                    taken += 1;
                }
                if trimmed.elapsed() > link::PROBE_INTERVAL {
                    let _ = links.checkpointed(&links.extents(), &BTreeMap::from([(back, taken)]));
                    trimmed = Instant::now();
                }
                links.tick(epoch.elapsed());
                links.wait(GREETING_INTERVAL);
            }
        });
        Ok((Box::new(move |message| drop(links.append(0, vec![(1, message)], Time::START))), meter))
    }

    /// The near side listens where a side must, so that it can read the connection's counters.
    fn open(&self, is_near: bool, hear: Hear) -> Result<(Speak, Meter), Error> {
        match self.layer {
            Layer::Tcp => self.tcp(is_near, hear).map_err(Error::failed),
            Layer::Links => self.links(is_near, hear),
            Layer::Bare => {
                let (wire, meter) = self
                    .network
                    .join(&[End { link: 0, consumes: is_near }], Arc::new(move |_, message| hear(message)))?;
                Ok((Box::new(move |message| wire(0, message)), meter))
            }
        }
    }

    /// Is the far side, from now on.
    pub fn echo(&self) -> Result<(), Error> {
        let voice = Arc::new(OnceLock::<Speak>::new());
        let own = voice.clone();
        let answer = move |message: &[u8]| match (message.first(), own.get()) {
            (Some(&WHOLE), Some(speak)) => speak(message.into()),
            (Some(&BRIEF), Some(speak)) => speak(message.iter().take(SMALLEST).copied().collect()),
            _ => {}
        };
        let (speak, _) = self.open(false, Arc::new(answer))?;
        voice.get_or_init(|| speak);
        Ok(())
    }
}

/// The near side of a benchmark, with the processes that it has started.
pub struct Bench {
    speak: Speak,
    meter: Meter,
    answers: Receiver<(u64, Instant)>,
    sent: u64,
    children: Vec<Child>,
    /// The length of the MQTT topic that it publishes to.
    pub topic_length: usize,
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
    }
}

/// Sleeping alone would overshoot by more than a round trip takes.
fn wait_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now() + Duration::from_micros(200)));
    while Instant::now() < moment {
        std::hint::spin_loop();
    }
}

impl Bench {
    /// `folder` must be empty, and is used for keys and logs.
    pub fn start(layer: Layer, transport: &Transport, folder: &Path) -> Result<Self, Error> {
        let reservation = transport.reserve(&[true; 2], folder)?;
        let mut network = reservation.network.clone();
        network.bare = layer == Layer::Bare;
        if network.bare && transport.broker.is_none() {
            // This makes a topic of seven letters, which is what the published overhead of 13 bytes implies.
            network.prefix = "iot".into();
        }
        let topic_length = End { link: 0, consumes: true }.topics(&format!("{}/0", network.prefix)).1.len();
        let setup = || Setup { layer, network: network.clone(), folder: folder.into() };
        let hub = transport.has_hub().then(|| Order::Hub(network.clone(), Vec::new()));
        let start =
            |order| spawn("(bench)", Heap::Usual).and_then(|mut child| give(&mut child, &order).map(|()| child));
        let mut children: Vec<_> =
            hub.into_iter().chain([Order::Echo(setup())]).map(start).collect::<Result<_, _>>()?;
        children.iter_mut().for_each(|child| child.stdout = None);

        let (heard, answers) = mpsc::channel();
        let hear = move |message: &[u8]| {
            if let Some(number) = message.get(1..).and_then(<[u8]>::first_chunk) {
                let _ = heard.send((u64::from_le_bytes(*number), Instant::now()));
            }
        };
        let (speak, meter) = setup().open(true, Arc::new(hear))?;
        let mut bench = Self { speak, meter, answers, sent: 0, children, topic_length };
        let is_answered = (0..200).any(|_| {
            bench.send(BRIEF, SMALLEST);
            bench.answers.recv_timeout(Duration::from_millis(50)).is_ok()
        });
        if is_answered {
            Ok(bench)
        } else {
            Err(Error::failed(format!("nothing comes back over {}", transport.name())))
        }
    }

    fn send(&mut self, answer: u8, size: usize) {
        let mut message = vec![answer; size];
        message[1..SMALLEST].copy_from_slice(&self.sent.to_le_bytes());
        self.sent += 1;
        (self.speak)(message);
    }

    /// The answers to the messages from number `first` on, until one is overdue.
    fn answers(&self, first: u64) -> impl Iterator<Item = (u64, Instant)> {
        std::iter::from_fn(|| self.answers.recv_timeout(PATIENCE).ok()).filter(move |(number, _)| *number >= first)
    }

    fn send_steadily(&mut self, answer: u8, size: usize, count: u32, interval: Duration) -> Instant {
        let began = Instant::now();
        for number in 0..count {
            wait_until(began + number * interval);
            self.send(answer, size);
        }
        began
    }

    /// Takes about twice `duration`.
    pub fn measure(&mut self, size: usize, duration: Duration) -> Measured {
        let interval = Duration::from_millis(1).max(Duration::from_secs_f64(size as f64 / 50e6));
        let (first, count, mut round_trips) =
            (self.sent, (duration.div_duration_f64(interval) as u32).max(10), Timings::default());
        let began = self.send_steadily(WHOLE, size, count, interval);
        for (number, answered) in self.answers(first).take(count as usize) {
            // Timed from when it was due, so that a stall counts against every message that it held up.
            round_trips.add((answered - (began + (number - first) as u32 * interval)).as_micros() as u64);
        }

        // The window stays within what brokers queue for a client.
        let (first, began, mut answered) = (self.sent, Instant::now(), 0);
        (0..((256 << 10) / size).clamp(2, 64)).for_each(|_| self.send(BRIEF, size));
        while first + answered < self.sent && self.answers(first).next().is_some() {
            answered += 1;
            if began.elapsed() < duration / 2 {
                self.send(BRIEF, size);
            }
        }
        let messages_per_second = answered as f64 / began.elapsed().as_secs_f64();

        let (lull, silent) = (Duration::from_millis(20) + interval, count.min(100));
        thread::sleep(lull);
        self.meter.read();
        self.send_steadily(SILENT, size, silent, interval);
        let mut wire_bytes = 0;
        for _ in 0..100 {
            thread::sleep(lull);
            wire_bytes += self.meter.read().iter().filter(|(link, _)| *link == 0).map(|(_, bytes)| bytes).sum::<u64>();
            if wire_bytes > u64::from(silent) * size as u64 {
                break;
            }
        }
        let (lost, overhead_bytes) =
            (u64::from(count) - round_trips.count(), wire_bytes as f64 / f64::from(silent) - size as f64);
        Measured { rate: 1.0 / interval.as_secs_f64(), round_trips, lost, messages_per_second, overhead_bytes }
    }
}
