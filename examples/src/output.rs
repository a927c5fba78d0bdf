//! How the programs print results and errors.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub fn say(line: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// What `main` returns. An error is printed with its causes, and without a backtrace.
pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
