//! The options in a device's name, such as `sim:mlx5,cqe-version=0,link=ib`.

use crate::Error;

/// The options in a device's name. Any that nobody asks for is refused, with those asked for.
#[derive(Debug)]
pub(crate) struct Options {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Options {
    /// Splits `a=1, B_c = 2,d` into lower-case names and values. A bare name means `on`.
    pub fn parse(text: &str) -> Self {
        let given = text
            .split(',')
            .filter(|option| !option.trim().is_empty())
            .map(|option| {
                let (name, value) = option.split_once('=').unwrap_or((option, "on"));
                let name = name.trim().to_lowercase().replace('_', "-");
                (name, value.trim().to_lowercase())
            })
            .collect();
        Self {
            given,
            known: Vec::new(),
        }
    }

    /// Each option as `name=value`, in the order given.
    pub fn spelled(&self) -> Vec<String> {
        (self
            .given
            .iter()
            .map(|(name, value)| format!("{name}={value}")))
        .collect()
    }

    /// The meaning of an option that takes one of a few lower-case words.
    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Error> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.with(name, &format!("one of {}", words.join(", ")), |value| {
            let choice = choices.iter().find(|(word, _)| *word == value);
            choice.map(|(_, meaning)| *meaning)
        })
    }

    /// An option that is on or off.
    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, Error> {
        self.with(name, "on or off", |value| match value {
            "on" | "yes" | "true" | "1" => Some(true),
            "off" | "no" | "false" | "0" => Some(false),
            _ => None,
        })
    }

    /// An option with a parser of its own. If it is given twice, the last one counts.
    pub fn with<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        self.known.push(name);
        let given = self.given.iter().rfind(|(option, _)| option == name);
        given
            .map(|(_, value)| parse(value).ok_or_else(|| Self::refuse(name, value, expected)))
            .transpose()
    }

    /// The error for a value that this device cannot have.
    pub fn refuse(name: &str, value: &str, expected: &str) -> Error {
        Error::BadValue {
            option: name.to_owned(),
            value: value.to_owned(),
            expected: expected.to_owned(),
        }
    }

    /// Refuses the first option that nobody asked for.
    pub fn finish(self) -> Result<(), Error> {
        let mut names = self.given.into_iter().map(|(name, _)| name);
        match names.find(|name| !self.known.contains(&name.as_str())) {
            Some(option) => Err(Error::UnknownOption {
                option,
                known: self.known.join(", "),
            }),
            None => Ok(()),
        }
    }
}
