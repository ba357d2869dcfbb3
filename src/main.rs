fn main() -> std::process::ExitCode {
    litterbox::main()
}
