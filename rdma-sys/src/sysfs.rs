//! Reading the small text files of sysfs.

use std::fs;
use std::path::Path;

use crate::Errno;

/// `None` if there is no such file, or its driver has no value for it. That the process has run out
/// of descriptors or memory says nothing about the file, and is an error.
pub(crate) fn text(directory: &Path, file: &str) -> Result<Option<String>, Errno> {
    match fs::read_to_string(directory.join(file)).map_err(Errno::from) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => Err(errno),
        Err(_) => Ok(None),
    }
}

/// The same, and `None` too if `parse` refuses the text.
pub(crate) fn parsed<T>(
    directory: &Path,
    file: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, Errno> {
    Ok(text(directory, file)?.and_then(|text| parse(&text)))
}

pub(crate) fn decimal<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// Reads `0x15b3` or `0002:c903:0001:0203`.
pub(crate) fn hexadecimal<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let digits = text.trim_start_matches("0x").replace(':', "");
    u64::from_str_radix(&digits, 16).ok()?.try_into().ok()
}
