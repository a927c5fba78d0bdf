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

/// Prints a line of progress or trouble. Unlike `eprintln!`, it does not panic when nobody reads it.
pub fn note(line: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{line}");
}

/// What `main` returns. An error is printed with its causes, and without a backtrace.
pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
