//! Compiles the service's definition, with no protoc.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=greeter.proto");
    let files = protox::compile(["greeter.proto"], ["."])?;
    std::fs::write(std::env::var("OUT_DIR")? + "/greeter.bin", files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(files)?)
}
