use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;

/// Gives `question` to a script beside the tests, and reads its answer or else its complaint.
pub fn ask<T: DeserializeOwned>(script: &str, question: &serde_json::Value) -> Result<T, String> {
    let mut command = Command::new("python3");
    command.arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR")));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("python3 must be on the PATH");
    // A script that stops before it has read everything explains itself below.
    let _ = std::io::Write::write_all(&mut child.stdin.take().unwrap(), question.to_string().as_bytes());
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        Ok(serde_json::from_slice(&output.stdout).unwrap())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}
