fn main() -> std::process::ExitCode {
    codexd_cli::main([codexd_daemon::command, codexd_shim::command])
}
