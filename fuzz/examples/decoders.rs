#![no_main]

use std::sync::LazyLock;

static DECODER: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("DECODER").unwrap_or_default();
    mlflow_iot_fuzz::DECODERS.iter().find(|(own, _)| *own == name).expect("DECODER names a decoder").1
});

mlflow_iot_fuzz::fuzz_target!(|bytes: &[u8]| DECODER(bytes));
