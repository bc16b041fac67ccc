//! The `swath` command.

fn main() -> std::process::ExitCode {
    swath::cli::run(std::env::args_os()).into()
}
