//! Notes the versions of the transport libraries, which a comparison of them has to state.

fn main() {
    let lock = std::fs::read_to_string("../Cargo.lock").unwrap_or_default();
    let version = |name: &str| {
        let (_, rest) = lock.split_once(&format!("name = \"{name}\"\nversion = \""))?;
        Some(format!("{name} {}", rest.split('"').next()?))
    };
    let versions: Vec<_> = ["rumqttc-v4-next", "rumqttd"].into_iter().filter_map(version).collect();
    println!("cargo::rustc-env=MQTT_VERSIONS={}", versions.join(", "));
    println!("cargo::rerun-if-changed=../Cargo.lock");
}
