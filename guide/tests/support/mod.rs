//! Runs chapters, and compares what they print with what the pages show.

use std::{fs, path::Path, process::Command};

/// Checks every file of `output/` but those of the chapters in `except`.
pub fn check_chapters(device: &str, except: &[&str]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("output");
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let chapter = path.file_stem().unwrap().to_str().unwrap();
        if except.contains(&chapter) {
            continue;
        }
        let mut guide = Command::new(env!("CARGO_BIN_EXE_guide"));
        let run = guide.args([chapter, "--device", device]).output().unwrap();
        let errors = String::from_utf8_lossy(&run.stderr);
        assert!(run.status.success(), "{chapter} on {device}: {errors}");
        assert_eq!(
            String::from_utf8_lossy(&run.stdout),
            fs::read_to_string(&path).unwrap(),
            "{chapter} on {device} does not print {}",
            path.display()
        );
    }
}
