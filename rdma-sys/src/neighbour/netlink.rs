//! One netlink request and its answers.

use std::fs::File;
use std::io::{Read, Write};
use std::iter;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Errno;

const ALIGNMENT: usize = 4;
/// Netlink itself builds no longer message for the requests made here.
const LONGEST_ANSWER: usize = 32 * 1024;

/// `nlmsghdr`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// An attribute's length, this header included, and its type.
type AttributeHeader = [u16; 2];

/// Sends a request, and returns the answer's fixed part and its attributes.
pub fn ask<T: FromBytes + IntoBytes + Immutable>(
    mut socket: &File,
    kind: u16,
    fixed: T,
    attributes: &[(u16, &[u8])],
) -> Result<(T, Vec<u8>), Errno> {
    send(socket, kind, 0, &fixed, attributes)?;
    let mut answer = vec![0; LONGEST_ANSWER];
    let length = socket.read(&mut answer)?;
    let (header, body) = split::<Header>(&answer[..length])?;
    if i32::from(header.kind) == libc::NLMSG_ERROR {
        return Err(Errno(split::<i32>(body)?.0.wrapping_neg()));
    }
    split(body).map(|(fixed, attributes)| (fixed, attributes.to_vec()))
}

/// Asks for a whole table, and returns each entry's fixed part and its attributes.
pub fn dump<T: FromBytes + IntoBytes + Immutable>(
    mut socket: &File,
    kind: u16,
    fixed: T,
) -> Result<Vec<(T, Vec<u8>)>, Errno> {
    /// The table changed between two reads, so an entry may have been passed over.
    const INTERRUPTED: u16 = libc::NLM_F_DUMP_INTR as u16;
    const ATTEMPTS: u32 = 4;
    let mut answer = vec![0; LONGEST_ANSWER];
    let mut entries = Vec::new();
    for _ in 0..ATTEMPTS {
        send(socket, kind, libc::NLM_F_DUMP, &fixed, &[])?;
        entries.clear();
        let mut flags = 0;
        'answers: loop {
            let length = socket.read(&mut answer)?;
            let mut rest = &answer[..length];
            while !rest.is_empty() {
                let (header, _) = split::<Header>(rest)?;
                let end = header.length as usize;
                let body = rest.get(size_of::<Header>()..end).ok_or(Errno::EPROTO)?;
                flags |= header.flags;
                if [libc::NLMSG_DONE, libc::NLMSG_ERROR].contains(&header.kind.into()) {
                    match split::<i32>(body)?.0 {
                        0.. => break 'answers,
                        code => return Err(Errno(code.wrapping_neg())),
                    }
                }
                let (fixed, attributes) = split(body)?;
                entries.push((fixed, attributes.to_vec()));
                rest = rest.get(end.next_multiple_of(ALIGNMENT)..).unwrap_or(&[]);
            }
        }
        if flags & INTERRUPTED == 0 {
            break;
        }
    }
    Ok(entries)
}

fn send(
    mut socket: &File,
    kind: u16,
    flags: i32,
    fixed: &(impl IntoBytes + Immutable),
    attributes: &[(u16, &[u8])],
) -> Result<(), Errno> {
    let mut body = fixed.as_bytes().to_vec();
    for &(kind, value) in attributes {
        let header: AttributeHeader = [(size_of::<AttributeHeader>() + value.len()) as u16, kind];
        body.extend(header.as_bytes().iter().chain(value));
        body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
    }
    let header = Header {
        length: (size_of::<Header>() + body.len()) as u32,
        kind,
        flags: (libc::NLM_F_REQUEST | flags) as u16,
        ..Default::default()
    };
    Ok(socket.write_all(&[header.as_bytes(), &body].concat())?)
}

/// Takes a value off the front of `bytes`.
pub fn split<T: FromBytes>(bytes: &[u8]) -> Result<(T, &[u8]), Errno> {
    T::read_from_prefix(bytes).map_err(|_| Errno::EPROTO)
}

/// The value of the first attribute of type `wanted`.
pub fn attribute(mut rest: &[u8], wanted: u16) -> Option<&[u8]> {
    iter::from_fn(|| {
        let ([length, kind], _) = split::<AttributeHeader>(rest).ok()?;
        let length = usize::from(length);
        let value = rest.get(size_of::<AttributeHeader>()..length)?;
        rest = rest
            .get(length.next_multiple_of(ALIGNMENT)..)
            .unwrap_or(&[]);
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    })
    .find_map(|(kind, value)| (kind == wanted).then_some(value))
}

/// [`attribute`], for a value of fixed size.
pub fn value<T: FromBytes>(attributes: &[u8], wanted: u16) -> Option<T> {
    T::read_from_bytes(attribute(attributes, wanted)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_found_past_padding_and_flags() {
        let bytes = [5, 0, 1, 0, 7, 0, 0, 0, 6, 0, 2, 0x80, 8, 9];
        assert_eq!(attribute(&bytes, 1), Some(&[7][..]));
        assert_eq!(value(&bytes, 2), Some([8u8, 9]));
        assert_eq!(attribute(&bytes, 3), None);
    }

    #[test]
    fn impossible_lengths_end_the_search() {
        assert_eq!(attribute(&[0, 0, 1, 0, 4, 0, 2, 0], 2), None);
        assert_eq!(attribute(&[9, 0, 1, 0, 0], 1), None);
    }
}
