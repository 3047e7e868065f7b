fn main() -> std::process::ExitCode {
    outbound::main()
}
