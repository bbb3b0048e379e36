fn main() -> std::process::ExitCode {
    codexd_daemon::main()
}
