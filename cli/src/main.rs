#[global_allocator]
static ALLOCATOR: mlflow_iot::Allocator = mlflow_iot::Allocator;

fn main() -> std::process::ExitCode {
    mlflow_iot::main(&mlflow_iot::registry())
}
