fn main() -> std::process::ExitCode {
    codexd_shim::main()
}
