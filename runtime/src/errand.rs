//! Runs a service in a thread of its own, and logs each answer before it takes effect.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flow::dataflow::{Answer, Dataflow};
use flow::link::Log as _;
use flow::plan::Plan;
use flow::{Call, Service, Start, lock};

use crate::disk::Files;
use crate::log::Log;
use crate::{Error, layout};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A sink gets small calls no more often than this. Each ends with a sync, and many disks stall when given thousands a second.
const SHORTEST_CYCLE: Duration = Duration::from_micros(1250);
const SMALL_CALL: usize = 256;

enum News {
    Answer(Answer),
    /// Whether the outside system can be reached.
    Connected(bool),
    Failed(Error),
}

pub(crate) struct Errand {
    pub node: usize,
    stage: String,
    is_sink: bool,
    files: Files,
    /// An entry for each answer.
    log: Arc<Mutex<Log>>,
    /// Logged, and not yet acted on.
    answers: VecDeque<Answer>,
    /// Until it is started, the service and its position.
    idle: Option<(Box<dyn Service>, serde_json::Value)>,
    line: Option<(Sender<Call>, Receiver<News>)>,
    open_calls: usize,
    is_connected: bool,
}

/// The thread's side.
struct Runner {
    stage: String,
    start: Start,
    news: Sender<News>,
}

impl Runner {
    fn send(&self, news: News) {
        let _ = self.news.send(news).map(|()| (self.start.wake)());
    }

    /// Tries until the outside system is there.
    fn persist<T>(&self, mut attempt: impl FnMut() -> Result<T, flow::Error>) -> Result<T, flow::Error> {
        for pause in std::iter::successors(Some(FIRST_PAUSE), |pause| Some(LONGEST_PAUSE.min(*pause * 2))) {
            match attempt() {
                Err(flow::Error::Unavailable(cause)) if self.news.send(News::Connected(false)).is_ok() => {
                    (self.start.tell)(format!("`{}` is waiting: {cause}; trying again", self.stage));
                    (self.start.wake)();
                    std::thread::sleep(pause);
                }
                done if pause == FIRST_PAUSE => return done,
                done => {
                    self.send(News::Connected(true));
                    return done.inspect(|_| (self.start.tell)(format!("`{}` goes on", self.stage)));
                }
            }
        }
        unreachable!("the pauses never end")
    }
}

impl Errand {
    /// Gives nothing if the node is no service.
    pub fn open(
        plan: &Plan,
        node: usize,
        files: &Files,
        segment: u64,
        dataflow: &mut Dataflow,
    ) -> Result<Option<Self>, Error> {
        let Some((service, position)) = dataflow.take_service(node) else { return Ok(None) };
        let (files, settled, folder) = (files.apart(), dataflow.answers(node), layout::journal(plan, node));
        let mut log = Log::recover(&files, folder.clone(), 0, segment, settled)?;
        let logged = settled..log.head().0;
        let recall = |number| {
            postcard::from_bytes(&log.entry(number)?.bytes).map_err(|cause| files.damaged(&folder, cause.into()))
        };
        let answers: VecDeque<Answer> = logged.map(recall).collect::<Result<_, _>>()?;
        let (idle, stage) =
            (Some((service, answers.back().map_or(position, Answer::position))), plan.nodes[node].stage.clone());
        let (log, is_sink) = (Arc::new(Mutex::new(log)), plan.nodes[node].outlets.is_empty());
        Ok(Some(Self {
            node,
            stage,
            is_sink,
            files,
            log,
            answers,
            idle,
            line: None,
            open_calls: 0,
            is_connected: true,
        }))
    }

    pub fn start(&mut self, start: Start) {
        let Some((mut service, position)) = self.idle.take() else { return };
        let ((calls, asked), (news, heard)) = (mpsc::channel::<Call>(), mpsc::channel());
        let (runner, files, log) =
            (Runner { stage: self.stage.clone(), start, news }, self.files.clone(), self.log.clone());
        let (node, is_sink) = (self.node, self.is_sink);
        self.line = Some((calls, heard));
        std::thread::spawn(move || {
            let named = |cause: flow::Error| cause.in_stage(&runner.stage).to_string();
            let serve = || {
                let started = runner.persist(|| service.start(runner.start.clone(), &position));
                started.map_err(|cause| Error::Refused(named(cause)))?;
                for call in asked {
                    let began = Instant::now();
                    let answer = runner.persist(|| Answer::ask(service.as_mut(), &call));
                    let answer = answer.map_err(|cause| Error::failed(named(cause)))?;
                    crate::deliveries::note(call.records.iter().map(|record| (node, record.time)));
                    lock(&log).append(1, postcard::to_vec(&answer).map_err(Error::failed)?)?;
                    files.sync()?;
                    if is_sink && call.records.len() < SMALL_CALL {
                        std::thread::sleep(SHORTEST_CYCLE.saturating_sub(began.elapsed()));
                    }
                    runner.send(News::Answer(answer));
                }
                Ok(())
            };
            serve().unwrap_or_else(|error| runner.send(News::Failed(error)));
        });
    }

    /// Whether an answer can be expected soon.
    pub fn is_busy(&self) -> bool {
        self.open_calls > 0 && self.is_connected
    }

    /// Acts on the answers that have come, and makes the next calls. Returns whether anything happened.
    pub fn turn(&mut self, dataflow: &mut Dataflow) -> Result<bool, Error> {
        let mut moved = false;
        for news in self.line.iter().flat_map(|(_, heard)| heard.try_iter()) {
            match news {
                News::Answer(answer) => {
                    self.answers.push_back(answer);
                    self.open_calls -= 1;
                }
                News::Connected(is_connected) => self.is_connected = is_connected,
                News::Failed(error) => return Err(error),
            }
        }
        while let Some(answer) = self.answers.pop_front() {
            if let Some(early) = dataflow.settle(self.node, answer) {
                self.answers.push_front(early);
                return Ok(moved);
            }
            moved = true;
        }
        if let Some((calls, _)) = &self.line {
            self.open_calls += std::iter::from_fn(|| calls.send(dataflow.next_call(self.node)?).ok()).count();
        }
        Ok(dataflow.set_connected(self.node, self.is_connected) || moved)
    }

    /// Lets go of what a checkpoint covers.
    pub fn trim(&mut self, dataflow: &mut Dataflow) -> Result<(), Error> {
        let mut log = lock(&self.log);
        let start = log.extent(dataflow.answers(self.node)).start;
        log.trim(start)
    }
}
