fn main() -> std::process::ExitCode {
    litterbox::cli::main()
}
