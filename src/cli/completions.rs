//! `swath completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Console, Outcome};

/// Print a script that makes a shell complete these commands
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  swath completions fish > ~/.config/fish/completions/swath.fish"
)]
pub struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "swath", &mut script);
    Ok(console.write_all(&script)?)
}
