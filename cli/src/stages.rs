use std::path::PathBuf;

use flow::plan::reference::{Entry, json_schema};
use flow::plan::{Registry, suggest};

use crate::pipeline::{libraries, read};
use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kind or composite whose keys to show
    name: Option<String>,
    /// A further folder of composites, besides those in MLFLOW_IOT_LIBRARY
    #[arg(long, value_name = "DIR")]
    library: Vec<PathBuf>,
    /// Print the whole reference, in Markdown
    #[arg(long, conflicts_with = "name")]
    reference: bool,
    /// Print the JSON Schema of a pipeline, for editors
    #[arg(long, conflicts_with_all = ["name", "reference"])]
    schema: bool,
}

fn entries(arguments: &Arguments, registry: &Registry) -> Result<Vec<Entry>, Failure> {
    let built_in = registry.composites.iter().map(|(name, text)| Entry::composite(name, text).map_err(Failure::run));
    let mut entries: Vec<_> = built_in.chain(registry.kinds().map(Entry::kind).map(Ok)).collect::<Result<_, _>>()?;
    for folder in arguments.library.iter().cloned().chain(libraries()) {
        let listed =
            folder.read_dir().map_err(|cause| Failure::call(format!("cannot read {}: {cause}", folder.display())))?;
        for path in
            listed.flatten().map(|file| file.path()).filter(|path| path.extension().is_some_and(|own| own == "toml"))
        {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            match read(&path).map_err(|cause| cause.to_string()).and_then(|text| Entry::composite(&name, &text)) {
                Ok(entry) => entries.push(entry),
                Err(reason) => tell(format_args!("note: {} is no composite: {reason}", path.display())),
            }
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries.dedup_by(|a, b| a.name == b.name);
    Ok(entries)
}

pub fn main(arguments: &Arguments, registry: &Registry) -> Result<(), Failure> {
    let entries = entries(arguments, registry)?;
    match &arguments.name {
        Some(name) => {
            let known: Vec<_> = entries.iter().map(|entry| &entry.name).collect();
            let unknown = || Failure::call(format!("there is no kind `{name}`; {}", suggest(name, &known)));
            print(entries.iter().find(|entry| entry.name == *name).ok_or_else(unknown)?.section())
        }
        None if arguments.schema => print(format_args!("{:#}\n", json_schema(&entries))),
        None if arguments.reference => {
            let sections: Vec<_> = Entry::common().iter().chain(&entries).map(Entry::section).collect();
            print(format_args!(
                "# Stage kinds\n\n`mlflow-iot stages --reference` writes this page.\n\n{}",
                sections.join("\n")
            ))
        }
        None => {
            let width = entries.iter().map(|entry| entry.name.len()).max().unwrap_or(0);
            print(entries.iter().map(|entry| format!("{:width$}  {}\n", entry.name, entry.brief())).collect::<String>())
        }
    }
}
