//! Runs and models in other people's tools: MLflow and onnxruntime.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::{DEFAULT, Desk, HOUSE, TINY, data, free_port, signal, wait_until};

#[test]
fn onnxruntime_gives_the_probabilities_of_each_model_and_of_a_blend() {
    let Some(house) = data(HOUSE) else { return };
    let desk = Desk::empty();
    desk.write("house.csv", std::fs::read_to_string(house).unwrap().lines().take(2500).collect::<Vec<_>>().join("\n"));
    let all = DEFAULT.lines().find(|line| line.starts_with("models")).unwrap();
    let alone = |model| {
        (model, DEFAULT.replace(all, &format!("models = ['{model}']\n[stages.presence.comparator]\nblend = false")))
    };
    for (name, pipeline) in
        ["lr", "svm", "knn", "tree", "forest", "mlp", "boost"].map(alone).into_iter().chain([("blend", DEFAULT.into())])
    {
        desk.write("pipeline.toml", pipeline);
        assert_eq!(desk.run(name, "--data house.csv")["houses"]["house"]["model"], name);
        desk.succeed(&format!("export {name}/models/houses/house --to {name}.onnx"));
        desk.succeed(&format!("predict {name}/models/houses/house --data house.csv --features --to {name}.parquet"));
        desk.python(&format!("onnx_agrees.py {name}.onnx {name}.parquet"));
    }
}

/// MLflow's server with the workers that it starts, which share its process group.
struct Server(std::process::Child);

impl Drop for Server {
    fn drop(&mut self) {
        signal(format!("-{}", self.0.id()), "KILL");
        let _ = self.0.wait();
    }
}

#[test]
fn mlflow_gets_each_run_once_even_if_it_was_down() {
    let (desk, port) = (Desk::empty(), free_port());
    let (uri, pipeline) = (format!("http://127.0.0.1:{port}"), TINY.replace("keep = 2", ""));
    let tracked = |name: &str| {
        desk.write("pipeline.toml", format!("mlflow = {{ tracking_uri = '{uri}', experiment = '{name}' }}\n{pipeline}"))
    };
    let told = |command: &mut Command| {
        let output = command.output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    tracked("refused");
    assert!(
        told(&mut desk.command("run pipeline.toml --out refused"))
            .contains("`mlflow-iot report refused` sends it the rest")
    );
    let silent = TcpListener::bind(("127.0.0.1", port)).unwrap();
    tracked("ignored");
    assert!(told(&mut desk.command("run pipeline.toml --out ignored")).contains("it does not answer"));
    drop(silent);

    let mut server = Command::new("mlflow");
    server.args([
        "server",
        "--workers",
        "1",
        "--host",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--backend-store-uri",
        "sqlite:///mlflow.db",
    ]);
    server.envs([("MLFLOW_DISABLE_TELEMETRY", "true"), ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")]);
    let _server = Server(
        server.current_dir(desk.path("")).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap(),
    );
    let catch_up = |run: &str| {
        wait_until("MLflow has caught up", || told(&mut desk.command(&format!("report {run}"))).contains("MLflow: "))
    };
    ["refused", "ignored"].into_iter().for_each(catch_up);
    // As if the run had died before it could note what the server had taken.
    std::fs::remove_file(desk.path("refused/mlflow.json")).unwrap();
    catch_up("refused");

    desk.write("pipeline.toml", &pipeline);
    let variables = [("MLFLOW_TRACKING_URI", uri.as_str()), ("MLFLOW_EXPERIMENT_NAME", "paced")];
    told(desk.command("run pipeline.toml --out paced --speed 43200").envs(variables));
    catch_up("paced");
    desk.python(&format!("mlflow_holds.py {uri} refused ignored paced"));
}
