//! A mismatch between the drivers, with what is needed to tell whether it is intended.

use std::collections::BTreeMap;
use std::fmt;

use rdma_providers::driver::Route;
use rdma_sys::abi::qp_state;

use crate::record::{Command, LINE, Region, Store};
use crate::script::Turn;
use crate::step::{Answer, Completion, Outcome, QueuePair, Step};

/// The same thing, as each driver has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Both<T> {
    pub theirs: T,
    pub ours: T,
}

pub fn both<T>(theirs: T, ours: T) -> Both<T> {
    Both { theirs, ours }
}

/// One way in which the drivers differ.
#[derive(Clone, Copy, Debug)]
pub enum Mismatch<'a> {
    Commands(Both<&'a [Command]>),
    Field {
        command: &'a str,
        name: &'a str,
        values: Both<&'a str>,
    },
    /// A region that is not pinned has size 0.
    Size {
        region: Region,
        bytes: Both<usize>,
    },
    /// `at_doorbell` is what the device could see at the first doorbell store; the byte is
    /// compared again when the action is over.
    Byte {
        region: Region,
        offset: usize,
        values: Both<u8>,
        at_doorbell: bool,
    },
    Stores(Both<&'a [Store]>),
    Answer(Both<&'a Answer>),
}

pub struct Case<'a> {
    pub mismatch: Mismatch<'a>,
    /// rdma-core's.
    pub version: u32,
    /// The sequence so far on rdma-core. The last is the action in question.
    pub turns: &'a [Turn],
    pub images: &'a BTreeMap<Region, Both<Vec<u8>>>,
}

/// A byte of a queue pair's rings that differs.
pub struct WqeByte<'a> {
    pub line: Both<&'a [u8]>,
    /// Its offset in the line.
    pub at: usize,
    pub values: Both<u8>,
    /// Its queue pair, if the action posts sends to that.
    pub queue_pair: Option<&'a QueuePair>,
}

impl Case<'_> {
    pub fn step(&self) -> Option<&Step> {
        self.turns.last()?.step()
    }

    pub fn is_reset(&self) -> bool {
        matches!(self.step(), Some(Step::Modify { change, .. }) if change.qp_state == qp_state::RESET)
    }

    /// The values of this numeric field, if that is what differs.
    pub fn field(&self, in_command: &str, called: &str) -> Option<Both<u64>> {
        match self.mismatch {
            Mismatch::Field {
                command,
                name,
                values,
            } if (command, name) == (in_command, called) => {
                Some(both(values.theirs.parse().ok()?, values.ours.parse().ok()?))
            }
            _ => None,
        }
    }

    pub fn wqe_byte(&self) -> Option<WqeByte<'_>> {
        let Mismatch::Byte {
            region: region @ Region::QpRings(index),
            offset,
            values,
            ..
        } = self.mismatch
        else {
            return None;
        };
        let is_posted = matches!(self.step(), Some(&Step::Send { qp, .. }) if qp == index);
        let queue_pair = self
            .queue_pairs()
            .nth(index)
            .filter(|_| is_posted)
            .map(|(_, spec)| spec);
        Some(WqeByte {
            line: self.line(region, offset),
            at: offset % LINE,
            values,
            queue_pair,
        })
    }

    /// The queue pair whose completion the action polled, and what rdma-core made of that.
    pub fn polled(&self) -> Option<(&QueuePair, Outcome)> {
        let Answer::Polled(Some(Completion {
            queue_pair,
            outcome,
            ..
        })) = self.turns.last()?.answer
        else {
            return None;
        };
        self.queue_pairs()
            .find(|(number, _)| *number == queue_pair)
            .map(|(_, spec)| (spec, outcome))
    }

    /// The routes of the address handles.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.turns.iter().filter_map(|turn| match turn.step()? {
            Step::CreateAddress(route) => Some(route),
            _ => None,
        })
    }

    fn queue_pairs(&self) -> impl Iterator<Item = (u32, &QueuePair)> {
        self.turns
            .iter()
            .filter_map(|turn| match (turn.step()?, &turn.answer) {
                (Step::CreateQp(spec), Answer::Qp { number, .. }) => Some((*number, spec)),
                _ => None,
            })
    }

    /// The line that holds a byte.
    fn line(&self, region: Region, offset: usize) -> Both<&[u8]> {
        let Both { theirs, ours } = &self.images[&region];
        let start = offset / LINE * LINE;
        let range = start..(start + LINE).min(theirs.len()).min(ours.len());
        both(&theirs[range.clone()], &ours[range])
    }
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mismatch {
            Mismatch::Byte {
                region,
                offset,
                at_doorbell,
                ..
            } => {
                let when = if at_doorbell { ", at the doorbell" } else { "" };
                writeln!(
                    formatter,
                    "{region:?}, byte {} of line {}{when}",
                    offset % LINE,
                    offset / LINE
                )?;
                let Both { theirs, ours } = self.line(region, offset);
                show(formatter, both(Words(theirs), Words(ours)))?;
            }
            Mismatch::Commands(commands) => show(formatter, commands)?,
            Mismatch::Stores(stores) => show(formatter, stores)?,
            Mismatch::Answer(answers) => show(formatter, answers)?,
            other => writeln!(formatter, "{other:?}")?,
        }
        if let Some(&Step::Send { qp, .. } | &Step::Receive { qp: Some(qp), .. }) = self.step() {
            writeln!(formatter, "on {:?}", self.queue_pairs().nth(qp).unwrap().1)?;
        }
        let last = self.turns.len() - 1;
        write!(
            formatter,
            "in action {last}, in hexadecimal: {:x?}",
            self.turns[last].action
        )
    }
}

fn show(
    formatter: &mut fmt::Formatter<'_>,
    Both { theirs, ours }: Both<impl fmt::Debug>,
) -> fmt::Result {
    writeln!(formatter, "theirs: {theirs:?}\nours:   {ours:?}")
}

/// Bytes in memory order, four to a group.
struct Words<'a>(&'a [u8]);

impl fmt::Debug for Words<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (words, _) = self.0.as_chunks();
        words
            .iter()
            .try_for_each(|word| write!(formatter, "{:08x} ", u32::from_be_bytes(*word)))
    }
}
