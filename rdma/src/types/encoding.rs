//! The envelope round everything that peers exchange: a tag, a version, then a fixed body.
//!
//! Its text form is the same bytes in hexadecimal.

use std::fmt;

use crate::types::error::{Error, Result};

pub(crate) struct Envelope {
    /// For messages: "an endpoint".
    pub what: &'static str,
    pub tag: [u8; 2],
    pub version: u8,
}

impl Envelope {
    pub fn seal(&self, body: &[u8]) -> Vec<u8> {
        [&self.tag[..], &[self.version], body].concat()
    }

    pub fn open<B: zerocopy::FromBytes>(&self, bytes: &[u8]) -> Result<B> {
        let Some(([tag @ .., version], body)) = bytes.split_first_chunk::<3>() else {
            return Err(self.malformed(format!("{} bytes are too few", bytes.len())));
        };
        if *tag != self.tag {
            return Err(
                self.malformed("the first bytes are not its tag, so this is something else")
            );
        }
        if *version != self.version {
            return Err(self.malformed(format!(
                "it is in format version {version}, and this program reads version {} \
                 (upgrade typed-rdma here)",
                self.version
            )));
        }
        B::read_from_bytes(body).map_err(|_| {
            self.malformed(format!(
                "it has {} bytes instead of {}",
                bytes.len(),
                3 + size_of::<B>()
            ))
        })
    }

    pub fn bytes_of_text(&self, text: &str) -> Result<Vec<u8>> {
        hex::decode(text.trim()).map_err(|error| {
            self.malformed(format!(
                "the text is not hexadecimal: {error} (use what `to_string` gave at the other end)"
            ))
        })
    }

    pub fn malformed(&self, reason: impl Into<String>) -> Error {
        Error::malformed(self.what, reason)
    }
}

pub(crate) fn write_text(bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(&hex::encode(bytes))
}

/// Implements serde's traits through the text form, or the bytes in binary formats.
macro_rules! serde_by_encoding {
    ($type:ident<$($parameter:ident: $bound:path),*>) => {
        #[cfg(feature = "serde")]
        impl<$($parameter: $bound),*> serde::Serialize for $type<$($parameter),*> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    self.to_bytes().serialize(serializer)
                }
            }
        }

        #[cfg(feature = "serde")]
        impl<'de, $($parameter: $bound),*> serde::Deserialize<'de> for $type<$($parameter),*> {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse()
                } else {
                    Self::from_bytes(&Vec::<u8>::deserialize(deserializer)?)
                }
                .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_by_encoding;
