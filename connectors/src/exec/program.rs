//! A program that answers each line on its standard input with one on its standard output.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flow::Error;

const LONGEST_LINE: usize = 64 << 20;
/// How much of the end of its standard error is quoted.
const QUOTED: usize = 2048;
/// While many answers are due they are left to gather for this long, so that no line costs a switch of threads.
const GATHERING: Duration = Duration::from_micros(500);
/// How long it has to end once its input has.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Program {
    command: Vec<String>,
    folder: PathBuf,
    timeout: Duration,
    running: Option<Running>,
}

struct Running {
    child: Child,
    input: Option<Sender<Vec<u8>>>,
    output: Receiver<Vec<u8>>,
    complaints: (Arc<Mutex<Vec<u8>>>, JoinHandle<()>),
}

/// Gives `take` what comes from a pipe, until either has had enough.
fn drain(mut pipe: impl Read + Send + 'static, mut take: impl FnMut(&[u8]) -> bool + Send + 'static) -> JoinHandle<()> {
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while pipe.read(&mut buffer).is_ok_and(|length| length > 0 && take(&buffer[..length])) {}
    })
}

fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < patience {
        thread::sleep(Duration::from_millis(2));
    }
}

impl Program {
    /// It runs in `folder`, with no shell, and may be silent for `timeout` while an answer is due.
    pub fn new(command: Vec<String>, folder: PathBuf, timeout: Duration) -> Self {
        Self { command, folder, timeout, running: None }
    }

    /// Starts it, unless it runs.
    pub fn start(&mut self) -> Result<(), Error> {
        self.running = Some(self.running.take().map_or_else(|| self.spawn(), Ok)?);
        Ok(())
    }

    fn spawn(&self) -> Result<Running, Error> {
        let (name, arguments) = self.command.split_first().ok_or_else(|| Error::failed("the command is empty"))?;
        let unable = |cause| Error::failed(format!("cannot start `{name}`: {cause}"));
        let folder = std::path::absolute(self.folder.join(".")).map_err(unable)?;
        let mut command = Command::new(if name.contains('/') { folder.join(name) } else { name.into() });
        // Python would otherwise keep its answers back until it has 8 KB of them.
        command.args(arguments).current_dir(folder).env("PYTHONUNBUFFERED", "1");
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().map_err(unable)?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), stderr) = pipes.expect("all three are piped");
        let ((input, lines), (chunks, output)) = (mpsc::channel::<Vec<u8>>(), mpsc::sync_channel(0));
        thread::spawn(move || lines.iter().try_for_each(|lines| stdin.write_all(&lines)));
        drain(stdout, move |chunk| chunks.send(chunk.to_vec()).is_ok());
        let said = Arc::new(Mutex::new(Vec::new()));
        let kept = said.clone();
        let listener = drain(stderr, move |chunk| {
            _ = std::io::stderr().write_all(chunk);
            let keep = |mut kept: std::sync::MutexGuard<Vec<u8>>| {
                kept.extend(chunk);
                let old = kept.len().saturating_sub(QUOTED);
                kept.drain(..old);
            };
            kept.lock().map(keep).is_ok()
        });
        Ok(Running { child, input: Some(input), output, complaints: (said, listener) })
    }

    /// Sends `count` lines, each with its line end, and gives the answers as they came, each with its own.
    pub fn ask(&mut self, lines: Vec<u8>, count: usize) -> Result<Vec<u8>, Error> {
        let running = self.running.take().map_or_else(|| self.spawn(), Ok)?;
        match running.exchange(lines, count, self.timeout) {
            Ok(answers) => {
                self.running = Some(running);
                Ok(answers)
            }
            Err(trouble) => Err(self.blame(running, trouble)),
        }
    }

    /// Closes its input, and ends it unless it does so itself.
    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Ends it, and gives the error for what it did.
    pub fn fail(&mut self, trouble: String) -> Error {
        match self.running.take() {
            Some(running) => self.blame(running, Some(trouble)),
            None => Error::failed(trouble),
        }
    }

    /// With no `trouble`, it has closed its output.
    fn blame(&self, mut running: Running, trouble: Option<String>) -> Error {
        let trouble = trouble.unwrap_or_else(|| match running.finish() {
            Some(status) => format!("ended before it had answered ({status})"),
            None => "closed its standard output before it had answered".into(),
        });
        _ = running.child.kill();
        let (said, listener) = &running.complaints;
        wait_until(Duration::from_millis(200), || listener.is_finished());
        let said = said.lock().map(|said| String::from_utf8_lossy(&said).trim_end().to_owned()).unwrap_or_default();
        let said = if said.is_empty() { said } else { format!("\nIts standard error ends with:\n{said}") };
        Error::failed(format!("`{}` {trouble}{said}", self.command[0]))
    }
}

impl Running {
    fn exchange(&self, lines: Vec<u8>, count: usize, timeout: Duration) -> Result<Vec<u8>, Option<String>> {
        let too_many = || Some("wrote more lines than it was given; print anything else to standard error".to_owned());
        self.output.try_recv().map_or(Ok(()), |_| Err(too_many()))?;
        self.input.iter().zip([lines]).for_each(|(input, lines)| _ = input.send(lines));
        let (mut answers, mut answered, mut line_start) = (Vec::new(), 0, 0);
        while answered < count {
            let chunk = self.output.recv_timeout(timeout).map_err(|cause| {
                let advice = "it must answer each line with one line, and flush it; `timeout` sets the wait";
                (cause == RecvTimeoutError::Timeout).then(|| format!("has not answered for {timeout:?}; {advice}"))
            })?;
            answered += chunk.iter().filter(|byte| **byte == b'\n').count();
            line_start = chunk.iter().rposition(|byte| *byte == b'\n').map_or(line_start, |at| answers.len() + at + 1);
            answers.extend(&chunk);
            if answers.len() - line_start > LONGEST_LINE {
                return Err(Some("wrote a line that is longer than the limit of 64 MB".into()));
            }
            if answered + 64 < count && chunk.len() < 1 << 15 {
                thread::sleep(GATHERING);
            }
        }
        if answered > count || line_start < answers.len() { Err(too_many()) } else { Ok(answers) }
    }

    /// Closes its input, and gives it a moment to end.
    fn finish(&mut self) -> Option<std::process::ExitStatus> {
        self.input = None;
        wait_until(FAREWELL, || !matches!(self.child.try_wait(), Ok(None)));
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.finish().is_none() {
            _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(script: &str) -> Program {
        Program::new(["python3", "-c", script].map(String::from).into(), "".into(), Duration::from_secs(3))
    }

    #[test]
    fn more_than_a_pipe_holds_is_answered_by_a_script_that_never_flushes() {
        let mut program = python("import sys\nfor line in sys.stdin: print(int(line) + 1)");
        let lines = |from: usize| (from..from + 30_000).map(|n| format!("{n}\n")).collect::<String>().into_bytes();
        for from in [0, 7] {
            assert_eq!(program.ask(lines(from), 30_000).unwrap(), lines(from + 1));
        }
    }

    #[test]
    fn a_crash_and_a_hang_are_reported_with_what_the_program_said() {
        let crash = python("input(); 1 / 0").ask(b"a\n".into(), 1).unwrap_err().to_string();
        assert!(crash.contains("exit status: 1") && crash.contains("ZeroDivisionError"), "{crash}");
        let script = "import sys, time; print('loading', file=sys.stderr); time.sleep(60)";
        let hang = python(script).ask(b"a\n".into(), 1).unwrap_err().to_string();
        assert!(hang.contains("has not answered for 3s") && hang.ends_with("loading"), "{hang}");
    }
}
