//! A program that answers each line on its standard input with one on its standard output.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flow::{Error, lock};

const LONGEST_LINE: usize = 64 << 20;
const TOO_MANY: &str = "wrote more lines than it was given; print anything else to standard error";
/// How much of the end of its standard error is quoted.
const QUOTED: usize = 2048;
/// While many answers are due they are left to gather for this long, so that no line costs a switch of threads.
const GATHERING: Duration = Duration::from_millis(1);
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
    /// The lines that it has yet to answer.
    due: usize,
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
        let said = Arc::new(Mutex::new(Vec::<u8>::new()));
        let kept = said.clone();
        let listener = drain(stderr, move |chunk| {
            _ = std::io::stderr().write_all(chunk);
            let mut kept = lock(&kept);
            kept.extend(chunk);
            let old = kept.len().saturating_sub(QUOTED);
            kept.drain(..old);
            true
        });
        Ok(Running { child, input: Some(input), due: 0, output, complaints: (said, listener) })
    }

    /// Sends `count` lines, each with its line end, and does not wait for their answers.
    pub fn send(&mut self, lines: Vec<u8>, count: usize) -> Result<(), Error> {
        self.with(|running| running.send(lines, count))
    }

    /// Gives `take` the answer to each line that was sent, as it comes. That may say what is wrong with the program.
    pub fn receive(&mut self, take: impl FnMut(&[u8]) -> Result<(), String>) -> Result<(), Error> {
        let timeout = self.timeout;
        self.with(|running| running.receive(timeout, take))
    }

    /// The answer to one line.
    pub fn ask(&mut self, line: Vec<u8>) -> Result<Vec<u8>, Error> {
        let mut answer = Vec::new();
        self.send(line, 1)?;
        self.receive(|line| {
            answer = line.into();
            Ok(())
        })?;
        Ok(answer)
    }

    fn with(&mut self, act: impl FnOnce(&mut Running) -> Result<(), Option<String>>) -> Result<(), Error> {
        let mut running = self.running.take().map_or_else(|| self.spawn(), Ok)?;
        if let Err(trouble) = act(&mut running) {
            return Err(self.blame(running, trouble));
        }
        self.running = Some(running);
        Ok(())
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
        let said = String::from_utf8_lossy(&lock(said)).trim_end().to_owned();
        let said = if said.is_empty() { said } else { format!("\nIts standard error ends with:\n{said}") };
        Error::failed(format!("`{}` {trouble}{said}", self.command[0]))
    }
}

impl Running {
    fn send(&mut self, lines: Vec<u8>, count: usize) -> Result<(), Option<String>> {
        if self.due == 0 && self.output.try_recv().is_ok() {
            return Err(Some(TOO_MANY.into()));
        }
        self.due += count;
        _ = self.input.as_ref().map(|input| input.send(lines));
        Ok(())
    }

    fn receive(
        &mut self,
        timeout: Duration,
        mut take: impl FnMut(&[u8]) -> Result<(), String>,
    ) -> Result<(), Option<String>> {
        let mut line = Vec::new();
        while self.due > 0 {
            let chunk = self.output.recv_timeout(timeout).map_err(|cause| {
                let advice = "it must answer each line with one line, and flush it; `timeout` sets the wait";
                (cause == RecvTimeoutError::Timeout).then(|| format!("has not answered for {timeout:?}; {advice}"))
            })?;
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                if self.due == 0 || line.len() > LONGEST_LINE {
                    return Err(Some(
                        if self.due == 0 { TOO_MANY } else { "wrote a line that is longer than the limit of 64 MB" }
                            .into(),
                    ));
                }
                if line.ends_with(b"\n") {
                    take(line.trim_ascii())?;
                    line.clear();
                    self.due -= 1;
                }
            }
            if self.due > 128 && chunk.len() < 1 << 15 {
                thread::sleep(GATHERING);
            }
        }
        Ok(())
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
            let mut answers = Vec::new();
            program.send(lines(from), 30_000).unwrap();
            program
                .receive(|line| answers.write_all(&[line, b"\n"].concat()).map_err(|cause| cause.to_string()))
                .unwrap();
            assert_eq!(answers, lines(from + 1));
        }
    }

    #[test]
    fn a_crash_and_a_hang_are_reported_with_what_the_program_said() {
        let crash = python("input(); 1 / 0").ask(b"a\n".into()).unwrap_err().to_string();
        assert!(crash.contains("exit status: 1") && crash.contains("ZeroDivisionError"), "{crash}");
        let script = "import sys, time; print('loading', file=sys.stderr); time.sleep(60)";
        let hang = python(script).ask(b"a\n".into()).unwrap_err().to_string();
        assert!(hang.contains("has not answered for 3s") && hang.ends_with("loading"), "{hang}");
    }
}
