fn main() -> std::process::ExitCode {
    tollbook::uploader::cli::main()
}
