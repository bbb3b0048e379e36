fn main() -> Result<(), Box<dyn std::error::Error>> {
    let files = ["codexd.proto", "keeper.proto"];
    for file in files {
        println!("cargo::rerun-if-changed={file}");
    }
    let descriptors = protox::compile(files, ["."])?;
    let builder = tonic_prost_build::configure().build_transport(false).bytes(".keeper");
    Ok(builder.compile_fds(descriptors)?)
}
