fn main() -> std::process::ExitCode {
    codexd_cli::main()
}
