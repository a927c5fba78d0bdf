//! The local memory of a request, in every shape that can be posted.

use rdma::{Buffer, Buffers};

use super::pair::Attachments;
use super::world::{Host, World};
use super::{memory, one_in};
use crate::model::{Claim, Loans};

/// An attachment's index, an offset and a length.
pub type Part = (usize, usize, usize);

pub enum Sink {
    One(Buffer),
    List(Buffers),
    Ranges(Vec<Part>),
    /// An offset and a length in the attached foreign memory.
    Foreign(usize, usize),
}

pub enum Source {
    Writable(Sink),
    Inline(Vec<u8>),
    /// A buffer, then an offset and a length in the attached shared buffer.
    Mixed(Buffer, usize, usize),
}

/// Evaluates `$body` with `$memory` bound to a sink as the library's own type.
macro_rules! with_sink {
    ($sink:expr, $attached:expr, |$memory:ident| $body:expr) => {{
        use $crate::program::local::Sink;
        match $sink {
            Sink::One($memory) => $body,
            Sink::List($memory) => $body,
            Sink::Foreign(offset, length) => {
                let (_, foreign) = $attached.foreign.as_ref().unwrap();
                let $memory = foreign.range(offset, length).unwrap();
                $body
            }
            Sink::Ranges(parts) => {
                let ranges: Vec<_> = (parts.iter())
                    .map(|&(i, offset, length)| {
                        $attached.exposed[i].1.range(offset, length).unwrap()
                    })
                    .collect();
                match &ranges[..] {
                    &[$memory] => $body,
                    $memory => $body,
                }
            }
        }
    }};
}
pub(crate) use with_sink;

/// The same for a source.
macro_rules! with_source {
    ($source:expr, $attached:expr, |$memory:ident| $body:expr) => {{
        use $crate::program::local::{Source, with_sink};
        use $crate::program::pair::Frozen;
        match $source {
            Source::Writable(sink) => with_sink!(sink, $attached, |$memory| $body),
            Source::Inline(bytes) => {
                let $memory = &bytes[..];
                $body
            }
            Source::Mixed(buffer, offset, length) => match &$attached.shared.as_ref().unwrap().1 {
                Frozen::Shared(frozen) => {
                    let $memory = (buffer, frozen.range(offset, length).unwrap());
                    $body
                }
                Frozen::ReadOnly(frozen) => {
                    let $memory = (buffer, frozen.range(offset, length).unwrap());
                    $body
                }
            },
        }
    }};
}
pub(crate) use with_source;

/// Gathers one request's memory, and notes what is lent.
pub struct Lender<'w> {
    pub world: &'w World,
    pub host: &'w Host,
    pub attached: &'w Attachments,
    pub segments: usize,
}

impl Lender<'_> {
    /// Lengths that add up to `length`. Some may be 0, and now and then there are too many.
    fn split(&self, mut length: usize) -> Vec<usize> {
        let count = match fastrand::u8(..50) {
            0 => self.segments + 1,
            1..25 => 1,
            _ => fastrand::usize(1..=self.segments),
        };
        let mut part = |left| {
            let part = if left == 0 {
                length
            } else {
                fastrand::usize(..=length)
            };
            length -= part;
            part
        };
        (0..count).rev().map(&mut part).collect()
    }

    fn ranges(&self, lengths: &[usize]) -> Option<(Vec<Part>, Vec<Claim>)> {
        let exposed = &self.attached.exposed;
        (!exposed.is_empty() && one_in(3)).then_some(())?;
        let claim = |&length: &usize| {
            let index = fastrand::usize(..exposed.len());
            let claim = exposed[index].0.claim(length, false)?;
            (claim.length == length).then_some(((index, claim.offset, length), claim))
        };
        lengths.iter().map(claim).collect()
    }

    fn foreign(&self, length: usize) -> Option<Claim> {
        let (window, _) = self.attached.foreign.as_ref().filter(|_| one_in(4))?;
        window
            .claim(length, false)
            .filter(|claim| claim.length == length)
    }

    fn lend_foreign(&self, range: Claim, writable: bool) -> (Sink, Loans) {
        let sink = Sink::Foreign(range.offset, range.length);
        (sink, self.lend_ranges(vec![range], writable))
    }

    fn lend_ranges(&self, ranges: Vec<Claim>, writable: bool) -> Loans {
        let lend = |range: &Claim| {
            let start = range.window.start + range.offset;
            self.world.grants.lend(start, range.length, writable)
        };
        Loans {
            grants: ranges.iter().map(lend).collect(),
            ranges,
            buffers: Vec::new(),
        }
    }

    fn buffers(&self, lengths: &[usize]) -> Option<Vec<Buffer>> {
        let buffer = |&length: &usize| memory::buffer(self.world, self.host, length);
        lengths.iter().map(buffer).collect()
    }

    fn lend_buffers(&self, mut buffers: Vec<Buffer>, writable: bool) -> (Sink, Loans) {
        let mut loans = Loans::default();
        for buffer in &buffers {
            let length = if writable {
                buffer.capacity()
            } else {
                buffer.len()
            };
            let start = buffer.as_ptr().addr();
            loans.buffers.push(start);
            loans
                .grants
                .push(self.world.grants.lend(start, length, writable));
        }
        match buffers.len() == 1 && !one_in(8) {
            true => (Sink::One(buffers.remove(0)), loans),
            false => (Sink::List(buffers.into_iter().collect()), loans),
        }
    }

    /// Room for at least `length` bytes.
    pub fn sink(&self, length: usize) -> Option<(Sink, Loans)> {
        if let Some(range) = self.foreign(length) {
            return Some(self.lend_foreign(range, true));
        }
        let lengths = self.split(length);
        Some(match self.ranges(&lengths) {
            Some((parts, ranges)) => (Sink::Ranges(parts), self.lend_ranges(ranges, true)),
            None => self.lend_buffers(self.buffers(&lengths)?, true),
        })
    }

    /// Memory that holds `bytes`. All but the first four may be changed to suit it.
    pub fn source(&self, bytes: &mut [u8], max_inline: usize) -> Option<(Source, Loans)> {
        if bytes.len() <= max_inline && fastrand::bool() || one_in(100) {
            return Some((Source::Inline(bytes.to_vec()), Loans::default()));
        }
        if let Some(mixed) = self.mixed(bytes) {
            return Some(mixed);
        }
        if let Some(range) = self.foreign(bytes.len()).filter(|range| range.write(bytes)) {
            let (sink, loans) = self.lend_foreign(range, false);
            return Some((Source::Writable(sink), loans));
        }
        let lengths = self.split(bytes.len());
        let mut rest = &*bytes;
        let pieces = lengths.iter().map(|&n| rest.split_off(..n).unwrap());
        let pieces: Vec<_> = pieces.collect();
        if let Some((parts, ranges)) = self.ranges(&lengths)
            && (ranges.iter().zip(&pieces)).all(|(range, piece)| range.write(piece))
        {
            let loans = self.lend_ranges(ranges, false);
            return Some((Source::Writable(Sink::Ranges(parts)), loans));
        }
        let (sink, loans) = self.lend_buffers(self.filled(&pieces)?, false);
        Some((Source::Writable(sink), loans))
    }

    fn filled(&self, pieces: &[&[u8]]) -> Option<Vec<Buffer>> {
        let lengths: Vec<_> = pieces.iter().map(|piece| piece.len()).collect();
        let mut buffers = self.buffers(&lengths)?;
        for (buffer, piece) in buffers.iter_mut().zip(pieces) {
            buffer.clear();
            buffer.extend_from_slice(piece).unwrap();
        }
        Some(buffers)
    }

    fn mixed(&self, bytes: &mut [u8]) -> Option<(Source, Loans)> {
        let (window, _) = self.attached.shared.as_ref()?;
        (self.segments > 1 && bytes.len() > 4 && one_in(4)).then_some(())?;
        let range = window.claim(fastrand::usize(..bytes.len() - 4), false)?;
        let (head, tail) = bytes.split_at_mut(bytes.len() - range.length);
        tail.copy_from_slice(&range.read()?);
        let buffer = self.filled(&[head])?.remove(0);
        let (offset, length) = (range.offset, range.length);
        let mut loans = self.lend_ranges(vec![range], false);
        let start = buffer.as_ptr().addr();
        loans.buffers.push(start);
        loans
            .grants
            .push(self.world.grants.lend(start, buffer.len(), false));
        Some((Source::Mixed(buffer, offset, length), loans))
    }
}
