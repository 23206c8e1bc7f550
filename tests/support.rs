//! Runs the real program in a scratch folder, and reads what it leaves.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::{self, net::UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;
use serde_json::Value as Json;

pub type Random = rand::rngs::Xoshiro256PlusPlus;

pub const HOUSE: &str = "sgh/sgh020102d29c86.csv";
pub const DEFAULT: &str = include_str!("../pipelines/pipeline.toml");
pub const PAPER: &str = include_str!("../pipelines/paper.toml");
/// Every stage and every kind of round, on a few hundred rows.
pub const TINY: &str = include_str!("tiny.toml");

/// The default pipeline on fewer simulated houses and days.
pub fn simulated(houses: u32, days: u32) -> String {
    DEFAULT.replace("step = ", &format!("simulator = {{ houses = {houses}, days = {days} }}\nstep = "))
}

/// A log of five days with a message a minute. `occupancy` gives the label at a minute of the day.
pub fn log(occupancy: fn(u32) -> Option<bool>) -> String {
    let line = |minute: u32| {
        let (day, of_day) = (1 + minute / 1440, minute % 1440);
        let label = occupancy(of_day).map_or(String::new(), |present| format!(r#", ""occupancy"": {present}"#));
        let (time, warmth) =
            (format!("2024-03-{day:02} {:02}:{:02}:00", of_day / 60, of_day % 60), 20 + u32::from(is_evening(of_day)));
        format!(r#"{time},"{{""temperature"": {warmth}.{}, ""pressure"": 1000{label}}}""#, minute % 7)
    };
    ["date,info".into()].into_iter().chain((0..5 * 1440).map(line)).collect::<Vec<_>>().join("\n") + "\n"
}

pub fn is_evening(minute: u32) -> bool {
    (1080..1320).contains(&minute)
}

/// By how much the seeded searches are prolonged.
pub fn effort() -> u64 {
    std::env::var("MLFLOW_IOT_EFFORT").map_or(1, |effort| effort.parse().unwrap())
}

/// A path in the folder of public data, unless that is missing outside CI.
pub fn data(name: &str) -> Option<String> {
    let usual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data");
    let path = std::env::var_os("MLFLOW_IOT_DATA").map_or(usual, PathBuf::from).join(name);
    if let Ok(path) = path.canonicalize() {
        return Some(path.to_str().unwrap().into());
    }
    skip(&format!("set MLFLOW_IOT_DATA to a folder with {name}"));
    None
}

/// Says that a test lacks something, which in CI is a failure.
pub fn skip(remedy: &str) {
    assert!(std::env::var_os("CI").is_none(), "{remedy}");
    // Written directly, since the test harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("skipped {test}: {remedy}\n").as_bytes()).unwrap();
}

/// A program of `examples/`, which `cargo test` builds.
pub fn example_program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_mlflow-iot")).with_file_name("examples").join(name)
}

/// Waits for something that should take a moment. The limit only keeps a broken test from hanging.
pub fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_happened() {
        assert!(began.elapsed() < Duration::from_secs(120), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub house: String,
    /// Since 1970.
    pub minute: i64,
    pub second: i64,
    pub probability: f64,
    pub predicted: bool,
    pub label: Option<bool>,
    pub round: i64,
}

/// From pairs of prediction and label, as their Pearson correlation.
pub fn mcc(pairs: impl Iterator<Item = (bool, bool)>) -> f64 {
    let pairs: Vec<_> = pairs.map(|(a, b)| (f64::from(a), f64::from(b))).collect();
    let mean = |of: fn(&(f64, f64)) -> f64| pairs.iter().map(of).sum::<f64>() / pairs.len() as f64;
    let (a, b) = (mean(|pair| pair.0), mean(|pair| pair.1));
    (mean(|pair| pair.0 * pair.1) - a * b) / (a * (1.0 - a) * b * (1.0 - b)).sqrt()
}

pub fn mcc_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> f64 {
    mcc(rows.into_iter().filter_map(|row| Some((row.predicted, row.label?))))
}

/// A scratch folder that holds `pipeline.toml`.
pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(pipeline: &str) -> Self {
        let desk = Self::empty();
        desk.write("pipeline.toml", pipeline);
        desk
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every file under a folder.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(folder)).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> =
            paths.flat_map(|path| if path.is_dir() { self.files(path) } else { vec![path] }).collect();
        files.sort();
        files
    }

    /// The program, with arguments that are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mlflow-iot"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        // A developer's own MLflow server is none of the tests' business.
        command.env_remove("MLFLOW_TRACKING_URI").env_remove("MLFLOW_EXPERIMENT_NAME");
        command.env("XDG_CACHE_HOME", self.path(".cache"));
        command
    }

    /// Runs a script of `tests/python`, expects success, and gives the standard output.
    pub fn python(&self, arguments: &str) -> String {
        self.python_of("python3".into(), arguments)
    }

    pub fn python_of(&self, interpreter: std::ffi::OsString, arguments: &str) -> String {
        let mut words = arguments.split_whitespace();
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python").join(words.next().unwrap());
        let mut python = Command::new(interpreter);
        let output = python
            .arg(script)
            .args(words)
            .env("MLFLOW_DISABLE_TELEMETRY", "true")
            .current_dir(self.0.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Expects success, and gives the standard output.
    pub fn succeed(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success(), "`{arguments}` gave {status}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Expects this exit status, and gives the standard error.
    pub fn fail(&self, arguments: &str, expected: i32) -> String {
        let Output { status, stderr, .. } = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!(status.code(), Some(expected), "`{arguments}`: {stderr}");
        stderr
    }

    /// Runs the pipeline into the folder `out`, and gives its summary.
    pub fn run(&self, out: &str, options: &str) -> Json {
        self.succeed(&format!("run pipeline.toml --out {out} {options}"));
        self.summary(out)
    }

    pub fn start(&self, out: &str, options: &str) -> Started {
        let log = File::create(self.path(format!("{out}.log"))).unwrap();
        Started(
            self.command(&format!("run pipeline.toml --out {out} {options}"))
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }

    pub fn summary(&self, out: &str) -> Json {
        serde_json::from_str(&self.read(&format!("{out}/summary.json"))).unwrap()
    }

    pub fn rounds(&self, out: &str) -> Vec<Json> {
        let file = File::open(self.path(out).join("rounds.jsonl")).into_iter();
        file.flat_map(|file| BufReader::new(file).lines())
            .map_while(|line| serde_json::from_str(&line.unwrap()).ok())
            .collect()
    }

    pub fn predictions(&self, out: &str) -> Vec<Row> {
        self.table(&format!("{out}/predictions.parquet"))
    }

    pub fn table(&self, name: &str) -> Vec<Row> {
        let row = |row: parquet::record::Row| Row {
            house: row.get_string(0).unwrap().clone(),
            minute: row.get_timestamp_micros(1).unwrap() / 60_000_000,
            second: row.get_timestamp_micros(1).unwrap() / 1_000_000,
            probability: row.get_double(2).unwrap(),
            predicted: row.get_bool(3).unwrap(),
            label: row.get_bool(4).ok(),
            round: row.get_long(6).unwrap(),
        };
        let reader = SerializedFileReader::new(File::open(self.path(name)).unwrap()).unwrap();
        reader.get_row_iter(None).unwrap().map(Result::unwrap).map(row).collect()
    }
}

/// A process that a test started. It is killed when the test ends.
pub struct Started(pub Child);

impl Started {
    /// The ids and names of the processes that a run has started.
    pub fn children(&self) -> Vec<(u32, String)> {
        let child = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let is_ours = status(id, "PPid")? == self.0.id().to_string();
            let command = is_ours.then(|| fs::read_to_string(entry.path().join("cmdline")).ok())??;
            Some((id, command.split_once("\0child\0--\0")?.1.trim_end_matches('\0').to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
    }

    pub fn child(&self, name: &str) -> Option<u32> {
        self.children()
            .into_iter()
            .find(|(_, own)| own == name || own.rsplit('/').next() == Some(name))
            .map(|(id, _)| id)
    }

    /// Waits for the end, and gives the exit status.
    pub fn end(&mut self) -> Option<i32> {
        wait_until("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn status(id: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.trim().into())
}

pub fn is_alive(id: u32) -> bool {
    status(id, "State").is_some_and(|state| !state.starts_with('Z'))
}

/// A negative id stands for a process group.
pub fn signal(id: impl std::fmt::Display, name: &str) {
    Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).stderr(Stdio::null()).status().unwrap();
}

/// A port that stays free while its server is down: it is given once, and lies below those that the system hands out.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 2000;
    /// A socket with the block's name keeps other test programs away from it.
    static PORTS: LazyLock<(UnixListener, Mutex<Range<u16>>)> = LazyLock::new(|| {
        let claim = |first: u16| {
            let name = unix::net::SocketAddr::from_abstract_name(format!("mlflow-iot-ports-{first}")).ok()?;
            Some((UnixListener::bind_addr(&name).ok()?, Mutex::new(first..first + BLOCK)))
        };
        (14_000..32_000).step_by(BLOCK.into()).find_map(claim).expect("too many test programs run at once")
    });
    PORTS.1.lock().unwrap().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("no port is left")
}

/// Starts Mosquitto on loopback, with these further lines of configuration.
pub fn mosquitto(desk: &Desk, port: u16, settings: &str) -> Started {
    // Started by root, it would turn into a user who cannot read the scratch folder. Others ignore the line.
    desk.write("mosquitto.conf", format!("user root\nset_tcp_nodelay true\nlistener {port} 127.0.0.1\n{settings}\n"));
    let mut command = Command::new("mosquitto");
    command.args(["-c", "mosquitto.conf"]).current_dir(desk.path("")).stderr(Stdio::null());
    let broker = Started(command.spawn().expect("Mosquitto is missing; ./test installs it"));
    wait_until("Mosquitto listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    broker
}

pub fn mqtt_text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn mqtt_packet(kind: u8, body: &[u8]) -> Vec<u8> {
    let rests = std::iter::successors(Some(body.len()), |rest| Some(rest >> 7).filter(|rest| *rest > 0));
    let length = rests.map(|rest| rest as u8 & 127 | if rest > 127 { 128 } else { 0 });
    [kind].into_iter().chain(length).chain(body.iter().copied()).collect()
}

/// Publishes at QoS 1, and waits for the broker's answer.
pub fn mqtt_publish(stream: &mut TcpStream, topic: &str, payload: &str) {
    stream.write_all(&mqtt_packet(0x32, &[&mqtt_text(topic)[..], &[0, 1], payload.as_bytes()].concat())).unwrap();
    stream.read_exact(&mut [0; 4]).unwrap();
}

/// A connection to a broker on loopback, if it admits the user `run` with this password, or a guest without one.
pub fn mqtt_connect(port: u16, password: Option<&str>) -> Option<TcpStream> {
    let login = password.map_or(Vec::new(), |password| [mqtt_text("run"), mqtt_text(password)].concat());
    let flags = vec![4, if password.is_some() { 0xC2 } else { 0x02 }, 0, 60];
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 4]);
    stream.write_all(&mqtt_packet(0x10, &[mqtt_text("MQTT"), flags, mqtt_text("guest"), login].concat())).unwrap();
    (stream.read_exact(&mut answer).is_ok() && answer == [0x20, 2, 0, 0]).then_some(stream)
}

/// The status and the body of a page on loopback.
pub fn get(port: u16, host: &str, path: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}
