mod broker;

use std::path::{Path, PathBuf};

use datasets::{Dates, Decimal, Files, Layout, Proposal, Wishes};
use flow::Span;
use serde_json::Value as Json;
use stages::TargetKind;

use crate::pipeline::require_new;
use crate::{Failure, print};

const HOME: &str = include_str!("../../pipelines/home.toml");
const WIDTH: usize = 116;
/// Shorter data is trained on more often than daily.
const SHORT: Span = Span::days(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// The example to write
    #[arg(default_value = "pipeline")]
    example: Example,
    /// Write a pipeline for this file, folder or broker (mqtt://HOST) instead
    #[arg(long, value_name = "PATH|URL", conflicts_with = "example")]
    from: Option<PathBuf>,
    /// The column or sensor to predict. With several, any of them means presence
    #[arg(long, value_name = "NAME", requires = "from")]
    label: Vec<String>,
    /// presence, classes or number [default: what the label's name and values suggest]
    #[arg(long, value_name = "KIND", requires = "label", value_parser = word::<TargetKind>)]
    target: Option<TargetKind>,
    /// Where the houses are, such as Europe/Lisbon
    #[arg(long, value_name = "ZONE", requires = "from", value_parser = zone)]
    timezone: Option<String>,
    #[command(flatten, next_help_heading = "Layout of the files, where it is not found")]
    layout: LayoutArguments,
}

#[derive(clap::Args)]
#[group(requires = "from")]
struct LayoutArguments {
    /// What each file in the folder is: houses, sensors or periods
    #[arg(long, value_name = "PART", value_parser = word::<Files>)]
    files: Option<Files>,
    /// The column of times; twice for a date and a time of day
    #[arg(long, value_name = "COLUMN")]
    time: Option<Vec<String>>,
    /// day-first or month-first
    #[arg(long, value_name = "ORDER", value_parser = word::<Dates>)]
    dates: Option<Dates>,
    /// point or comma
    #[arg(long, value_name = "MARK", value_parser = word::<Decimal>)]
    decimal: Option<Decimal>,
    /// The column that names each row's house; alone for none
    #[arg(long, value_name = "COLUMN", num_args = 0..)]
    house: Option<Vec<String>>,
    /// The column that names each row's sensor; alone for none
    #[arg(long, value_name = "COLUMN", num_args = 0..)]
    entity: Option<Vec<String>>,
    /// The column that holds that sensor's value
    #[arg(long, value_name = "COLUMN")]
    value: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Example {
    /// The best defaults, on simulated houses
    Pipeline,
    /// A live home, from zigbee2mqtt to Home Assistant
    Home,
    /// A small dataflow of your own, to start from
    Dataflow,
    /// A bridge from MQTT to a table
    MqttToPostgres,
    /// The same through several instances
    SharedSubscription,
    /// A bridge from MQTT to Parquet files in S3
    MqttToS3,
    /// A bridge from ROS 1 to Kafka, and orders back
    Ros1ToKafka,
    /// A bridge from ROS 2 to MQTT
    Ros2ToMqtt,
    /// A bridge from ROS 2 to a table
    Ros2ToPostgres,
    /// Two bridges from ROS 1 to a table, with Kafka between them
    KafkaBuffer,
    /// A gateway in each home, and trainers in a data centre
    Distributed,
    /// Simulated homes that share weights, and no readings
    Federated,
    /// The published protocol, as a baseline
    Paper,
    /// The best defaults, for UCI Occupancy Detection
    UciOccupancy,
    /// The best defaults, for UCI Room Occupancy Estimation
    UciRoom,
    /// The number of people in that room, as a class
    HeadCount,
    /// The temperature an hour ahead, for Smart Green Homes
    Temperature,
}

/// An option's value, spelled as in a pipeline.
pub fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}

fn zone(name: &str) -> Result<String, &'static str> {
    jiff::tz::TimeZone::get(name).map(|_| name.into()).map_err(|_| "a zone is named as in Europe/Lisbon")
}

/// One key of a pipeline. JSON's strings are also TOML's.
fn assignment(key: &str, value: &Json) -> String {
    let items = match value {
        Json::Object(entries) => {
            return entries
                .iter()
                .map(|(name, value)| assignment(&format!("{key}.{}", Json::from(name.as_str())), value))
                .collect();
        }
        Json::Array(items) => items.iter().map(Json::to_string).collect::<Vec<_>>(),
        plain => return format!("{key} = {plain}\n"),
    };
    let line = format!("{key} = [{}]\n", items.join(", "));
    if line.len() <= WIDTH {
        return line;
    }
    let mut lines = vec![String::new()];
    for item in items {
        match lines.last_mut().filter(|last| last.len() + item.len() + 3 <= WIDTH) {
            Some(last) => *last += &format!(" {item},"),
            None => lines.push(format!(" {item},")),
        }
    }
    format!("{key} = [\n {}\n]\n", lines.join("\n "))
}

fn comment(key: &str) -> Option<&'static str> {
    Some(match key {
        "files" => "Each file is one of \"houses\", \"sensors\" or \"periods\".",
        "jitter" => "A time this close before a whole minute counts as that minute.",
        "house" => "The column that names each row's house.",
        "entity" => "The column that names each row's sensor.",
        "step" => "There is a row for each step. A reading stands for `hold` when no other follows.",
        "readings" => "Averaged over each step.",
        "flags" => "On if they were on at any moment of the step.",
        "counters" => "Totals, of which a step holds the growth.",
        "amounts" => "Quantities per interval, summed over each step.",
        "states" => "Each value becomes a flag of its own.",
        "label" => "What is predicted.",
        "target" => "What kind of thing that is. To forecast it, add for example: horizon = \"1h\"",
        _ => return None,
    })
}

fn render(data: &str, proposal: &Proposal) -> String {
    let mut text = "# Predicts the label, with a model per house that is trained again as data comes.\n".to_owned();
    text += "# `mlflow-iot graph pipeline.toml` shows the stages inside, and docs/files.md explains these keys.\n";
    text += "\n[stages.presence]\n";
    text += &assignment("data", &data.into());
    if !proposal.settings.contains_key("timezone") {
        text += "# Days, and times without an offset, are in UTC unless you set: timezone = \"Europe/Lisbon\"\n";
    }
    for (key, value) in &proposal.settings {
        text.extend(comment(key).map(|comment| format!("# {comment}\n")));
        text += &assignment(key, value);
    }
    if !proposal.has_label {
        text += "# `run` needs something to predict, such as: label = \"occupancy\"\n";
    }
    let often = Span((proposal.length.0 / 6 / proposal.step.0).max(1) * proposal.step.0);
    let every = if proposal.length < SHORT { often } else { Span::days(1) };
    text + format!(
        "\n[stages.presence.batcher]\n# How much data comes between two rounds of training.\nevery = \"{every}\"\n"
    )
    .as_str()
}

/// A pipeline for some files, and what to tell about it.
fn from_files(path: &Path, arguments: &Arguments) -> Result<(String, String), Failure> {
    let LayoutArguments { files, time, dates, decimal, house, entity, value } = &arguments.layout;
    let [time, house, entity] = [time, house, entity].map(|names| names.clone().map(Into::into));
    let layout = Layout {
        files: *files,
        time,
        dates: *dates,
        jitter: None,
        decimal: *decimal,
        house,
        entity,
        value: value.clone(),
    };
    let wishes = Wishes {
        layout,
        label: arguments.label.clone(),
        target: arguments.target,
        timezone: arguments.timezone.clone(),
    };
    let proposal = Proposal::of(path, &wishes).map_err(|error| {
        let (message, keys) = (error.to_string(), ["time", "dates", "decimal", "timezone", "entity"]);
        let named = keys
            .iter()
            .find(|key| ["set", "with", "check"].iter().any(|verb| message.contains(&format!("{verb} `{key}`"))));
        Failure::call(format!(
            "{message}{}",
            named.map_or(String::new(), |key| format!("\nFor init, that is the option --{key}."))
        ))
    })?;
    let next = match proposal.has_label {
        true => "Next: mlflow-iot run pipeline.toml",
        false => {
            "No label was found, and `run` needs one: a column that says when someone is there, named with --label.\n\
            Next: mlflow-iot datasets export pipeline.toml --to rows.csv"
        }
    };
    Ok((
        // A name is never a variable.
        render(&path.to_string_lossy(), &proposal).replace("${", "$${"),
        format!("{}\nWrote pipeline.toml. {next}", proposal.notes.join("\n")),
    ))
}

fn example(example: Example) -> (String, String) {
    macro_rules! built_in {
        ($name:literal) => {
            include_str!(concat!("../../pipelines/", $name, ".toml"))
        };
    }
    let (text, first) = match example {
        Example::Pipeline => (built_in!("pipeline"), ""),
        Example::Home => (HOME, "MQTT_URL=mqtt://HOST "),
        Example::Dataflow => (built_in!("dataflow/windows"), ""),
        Example::MqttToPostgres => (built_in!("mqtt-to-postgres"), "MQTT_URL=… DATABASE_URL=… "),
        Example::SharedSubscription => (built_in!("bridges/shared-subscription"), "MQTT_URL=… DATABASE_URL=… "),
        Example::MqttToS3 => (built_in!("mqtt-to-s3"), "MQTT_URL=… S3_URL=… S3_KEY_ID=… S3_SECRET=… "),
        Example::Ros1ToKafka => (built_in!("bridges/ros1-to-kafka"), "ROS_MASTER_URI=… KAFKA_BROKERS=… "),
        Example::Ros2ToMqtt => (built_in!("bridges/ros2-to-mqtt"), "ROS_HOST=… MQTT_URL=… "),
        Example::Ros2ToPostgres => (built_in!("bridges/ros2-to-postgres"), "ROS_HOST=… DATABASE_URL=… "),
        Example::KafkaBuffer => (built_in!("bridges/kafka-buffer"), "ROS_MASTER_URI=… KAFKA_BROKERS=… DATABASE_URL=… "),
        Example::Distributed => (built_in!("distributed"), ""),
        Example::Federated => (built_in!("federated"), ""),
        Example::Paper => (built_in!("paper"), ""),
        Example::UciOccupancy => (built_in!("uci-occupancy"), "mlflow-iot datasets fetch uci-occupancy && "),
        Example::UciRoom => (built_in!("uci-room"), "mlflow-iot datasets fetch uci-room && "),
        Example::HeadCount => (built_in!("head-count"), "mlflow-iot datasets fetch uci-room && "),
        Example::Temperature => (built_in!("temperature"), ""),
    };
    (text.into(), format!("Wrote pipeline.toml. Next: {first}mlflow-iot run pipeline.toml"))
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let path = Path::new("pipeline.toml");
    require_new(path)?;
    let (text, report) = match &arguments.from {
        Some(from) if from.to_string_lossy().contains("://") => broker::pipeline(&from.to_string_lossy(), arguments)?,
        Some(from) if from.to_string_lossy().contains(':') && !from.exists() => {
            return Err(Failure::call("there is no such file; a broker's address starts with mqtt://"));
        }
        Some(from) => from_files(from, arguments)?,
        None => example(arguments.example),
    };
    std::fs::write(path, text).map_err(|cause| Failure::run(format!("cannot write pipeline.toml: {cause}")))?;
    print(format_args!("{report}\n"))
}
