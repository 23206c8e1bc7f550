//! Python programs that stand at the other end of a bridge.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value as Json;

use crate::support::{Desk, Started};

/// A script of `tests/python` and its arguments.
pub fn script(python: &str, desk: &Desk, arguments: &str) -> Command {
    let (mut command, mut words) = (Command::new(python), arguments.split(' '));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python").join(words.next().unwrap()));
    command.args(words).current_dir(desk.path(""));
    command
}

/// Runs a command to its end, and reads its output as lines of JSON.
pub fn printed(command: &mut Command) -> Vec<Json> {
    let output = command.output().expect("a program is missing; ./test installs it");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    lines(&String::from_utf8_lossy(&output.stdout))
}

fn lines(text: &str) -> Vec<Json> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The whole lines of JSON that a file has so far.
pub fn written(desk: &Desk, name: &str) -> Vec<Json> {
    lines(&String::from_utf8_lossy(&std::fs::read(desk.path(name)).unwrap_or_default()))
}

/// The table of a stage that writes the records of `input` to `INPUT.jsonl`.
pub fn keep(input: &str) -> String {
    format!("[stages.{input}-file]\nkind = 'file_sink'\ninputs = ['{input}']\npath = '{input}.jsonl'\n")
}

/// One that prints a line when it is ready, and a line for each that it is given.
pub struct Peer {
    pub greeting: String,
    answers: BufReader<ChildStdout>,
    process: Started,
}

impl Peer {
    pub fn start(mut command: Command) -> Self {
        let mut process = Started(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut peer =
            Self { greeting: String::new(), answers: BufReader::new(process.0.stdout.take().unwrap()), process };
        peer.greeting = peer.answer();
        peer
    }

    fn answer(&mut self) -> String {
        (&mut self.answers).lines().next().expect("the peer has ended").unwrap()
    }

    pub fn tell(&mut self, line: impl std::fmt::Display) -> String {
        self.process.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        self.answer()
    }
}
