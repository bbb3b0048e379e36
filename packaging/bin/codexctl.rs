fn main() -> std::process::ExitCode {
    codexd_cli::main(codexd_cli::Others {
        daemon: codexd_daemon::command,
        shim: codexd_shim::command,
    })
}
