//! The file from which a process goes on: any pieces of its large states, and then all the rest.

use std::collections::BTreeMap;
use std::path::Path;

use flow::dataflow::{Dataflow, Snapshot};
use flow::format::{Format, HEADER};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::Error;
use crate::disk::Files;
use crate::effects::Written;
use crate::log::Extent;

pub const FORMAT: Format = Format { name: "checkpoint", magic: *b"MICP", version: 1 };
const PIECE: Format = Format { magic: *b"MICS", ..FORMAT };

#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// By node of the group.
    pub snapshots: Vec<Snapshot>,
    pub written: Vec<Written>,
    /// By exit.
    pub extents: Vec<Extent>,
}

impl Checkpoint {
    /// Writes the states in pieces of about `piece` bytes.
    pub fn store(
        files: &Files,
        path: &Path,
        dataflow: &Dataflow,
        piece: usize,
        written: Vec<Written>,
        extents: Vec<Extent>,
    ) -> Result<(), Error> {
        files.replace_with(path, |draft| {
            let (append, mut outcome) =
                (|at, piece: &[u8]| files.append(draft, &PIECE.seal(&(at, Bytes::new(piece)))?), Ok(()));
            let snapshots = dataflow.save_in_pieces(piece, |at, piece| {
                if outcome.is_ok() {
                    outcome = append(at, piece);
                }
            })?;
            outcome?;
            files.append(draft, &FORMAT.seal(&Self { snapshots, written, extents })?)
        })?;
        files.sync()
    }

    pub fn load(files: &Files, path: &Path) -> Result<Option<Self>, Error> {
        let (mut offset, mut states) = (0, BTreeMap::<usize, Vec<u8>>::new());
        let damaged = |cause| files.damaged(path, cause);
        while let Some(header) = files.read_part(path, offset, HEADER as u64)? {
            let is_piece = header.starts_with(&PIECE.magic);
            let length = if is_piece { PIECE.length(&header).map_err(damaged)? as u64 } else { u64::MAX };
            let bytes = files.read_part(path, offset, length)?.unwrap_or_default();
            if !is_piece {
                let mut checkpoint: Self = FORMAT.open(&bytes).map_err(damaged)?;
                let snapshots = checkpoint.snapshots.iter_mut().enumerate();
                snapshots.for_each(|(at, snapshot)| snapshot.complete(states.remove(&at).unwrap_or_default()));
                return Ok(Some(checkpoint));
            }
            let (at, piece): (usize, &[u8]) = PIECE.open(&bytes).map_err(damaged)?;
            states.entry(at).or_default().extend_from_slice(piece);
            offset += length;
        }
        Ok(None)
    }
}
