//! Drains a plan that is being edited. That takes a process of its own, since nothing that the plan's services start may
//! outlast it: a connection that was left open would compete with its successor.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::{process, thread};

use flow::plan::{Local, Registry};

use super::orders::{Order, Report, give, orders};
use super::spawn;
use crate::allocator::Heap;
use crate::{Error, RunFolder, edit};

pub(crate) fn drain_apart(folder: &Path, local: &Local) -> Result<(), Error> {
    let mut child = spawn("(edit)", Heap::Usual)?;
    give(&mut child, &Order::Drain(folder.into(), local.clone().into()))?;
    let lines = child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines()).map_while(Result::ok);
    let last = lines.filter_map(|line| serde_json::from_str(&line).ok()).last();
    match (child.wait().map_err(Error::failed)?, last) {
        (status, _) if status.success() => Ok(()),
        (_, Some(Report::Failed { message, .. })) => Err(Error::Failed(message)),
        (status, _) => Err(Error::failed(format!("the earlier plan did not finish its work ({status}); try again"))),
    }
}

/// The child's side.
pub(super) fn drain(registry: &Registry, folder: &Path, local: Local) -> Result<(), Error> {
    thread::spawn(|| {
        orders().for_each(drop);
        process::exit(1)
    });
    let mut run = RunFolder::open(folder)?;
    run.plan.local = local;
    let _turns = run.take_over_all()?;
    edit::drain(&run.plan, registry, &run.files, &run.name()?, crate::clock())
}
