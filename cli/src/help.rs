//! The examples that end each command's help, and completions for shells.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Failure, print};

const PROGRAM: &str = "mlflow-iot";

/// A command shows those that start with its name.
const EXAMPLES: &[&str] = &[
    "init",
    "init home",
    "init --from building.csv --label occupied --timezone Europe/Lisbon",
    "check pipeline.toml",
    "graph pipeline.toml --format mermaid",
    "stages",
    "stages window",
    "run pipeline.toml --transport zenoh",
    "run pipeline.toml --data logs/ --set presence.step=5m --out runs/first",
    "node pipeline.toml --host cloud",
    "deploy pipeline.toml --to systemd",
    "deploy pipeline.toml --to kubernetes --host cloud --host trainers",
    "compare pipeline.toml --repeats 5 --out comparison",
    "report runs/first",
    "top runs/first",
    "tap runs/first evaluator --count 10",
    "forget pipeline.toml",
    "train table.csv --label occupied --model forest,boost",
    "predict runs/first/models/houses/home --data new.csv --to predictions.csv",
    "export runs/first/models/houses/home --to model.onnx",
    "bench links --sizes 64,20969",
    "bench riot --quick",
    "bench riot ETL --stream taxi --rate 50000",
    "datasets list",
    "datasets fetch uci-occupancy",
    "datasets export pipeline.toml --to rows.parquet",
    "completions bash > ~/.local/share/bash-completion/completions/mlflow-iot",
];

fn with_examples(outer: &str, command: clap::Command) -> clap::Command {
    let path = format!("{outer}{} ", command.get_name());
    let lines = EXAMPLES.iter().filter(|line| format!("{line} ").starts_with(&path));
    let lines: String = lines.map(|line| format!("\n  {PROGRAM} {line}")).collect();
    command.after_help(format!("Examples:{lines}")).mut_subcommands(|inner| with_examples(&path, inner))
}

pub fn command() -> clap::Command {
    crate::Command::command().mut_subcommands(|command| with_examples("", command))
}

pub fn completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), PROGRAM, &mut script);
    // For bash, the library spells a program's hyphen in two ways, and its cases then match nothing.
    print(String::from_utf8_lossy(&script).replace("mlflow__subcmd__iot", "mlflow__iot"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_is_understood() {
        let whole = command();
        let mut open: Vec<_> = whole.get_subcommands().filter(|command| !command.is_hide_set()).collect();
        while let Some(command) = open.pop() {
            assert!(command.get_after_help().unwrap().to_string().contains(PROGRAM), "{command}");
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{command} does not explain `{}`", argument.get_id());
            }
            open.extend(command.get_subcommands());
        }
        for line in EXAMPLES {
            let words = line.split(' ').take_while(|word| *word != ">");
            command().try_get_matches_from([PROGRAM].into_iter().chain(words)).unwrap();
        }
    }
}
