//! Comparing what the two drivers made of the same action.

use std::collections::{BTreeMap, BTreeSet};

use crate::case::{Both, Case, Mismatch, both};
use crate::differences::Differences;
use crate::record::{Command, Effects, LINE, Line, Region};
use crate::script::Turn;
use crate::step::Answer;

/// Follows one sequence.
pub struct Judge<'a> {
    differences: &'a Differences,
    images: BTreeMap<Region, Both<Vec<u8>>>,
}

/// The first mismatch that is not intended, described.
pub type Verdict = Result<(), String>;

/// The bytes that either driver changed, and that differed afterwards.
type Suspects = BTreeSet<(Region, usize)>;

impl<'a> Judge<'a> {
    pub fn new(differences: &'a Differences) -> Self {
        Self {
            differences,
            images: BTreeMap::new(),
        }
    }

    /// Compares the last of `turns` with what our provider made of its action.
    pub fn compare(&mut self, turns: &[Turn], answer: &Answer, ours: &Effects) -> Verdict {
        let turn = turns.last().unwrap();
        let theirs = &turn.effects;
        if turn.answer != *answer {
            self.excuse(turns, Mismatch::Answer(both(&turn.answer, answer)))?;
        }
        self.commands(turns, both(&theirs.commands, &ours.commands))?;
        self.pinned(turns, both(&theirs.pinned, &ours.pinned))?;

        let mut suspects = self.apply(both(&theirs.early, &ours.early));
        if !theirs.stores.is_empty() || !ours.stores.is_empty() {
            self.bytes(turns, &suspects, true)?;
            suspects.append(&mut self.apply(both(&theirs.late, &ours.late)));
        }
        self.bytes(turns, &suspects, false)?;
        if theirs.stores != ours.stores {
            self.excuse(turns, Mismatch::Stores(both(&theirs.stores, &ours.stores)))?;
        }
        Ok(())
    }

    fn excuse(&self, turns: &[Turn], mismatch: Mismatch<'_>) -> Verdict {
        let (version, images) = (self.differences.version, &self.images);
        let case = Case {
            mismatch,
            version,
            turns,
            images,
        };
        if self.differences.explain(&case) {
            Ok(())
        } else {
            Err(case.to_string())
        }
    }

    fn commands(&self, turns: &[Turn], commands: Both<&[Command]>) -> Verdict {
        let Both { theirs, ours } = commands;
        if !theirs
            .iter()
            .map(|one| one.name)
            .eq(ours.iter().map(|one| one.name))
        {
            return self.excuse(turns, Mismatch::Commands(commands));
        }
        for (theirs, ours) in theirs.iter().zip(ours) {
            let fields = theirs.fields.iter().zip(&ours.fields);
            for (their_field, our_field) in fields.filter(|(theirs, ours)| theirs != ours) {
                let [(name, their_value), (_, our_value)] = [their_field, our_field]
                    .map(|field| field.split_once(": ").unwrap_or(("", field)));
                let (command, values) = (theirs.name, both(their_value, our_value));
                self.excuse(
                    turns,
                    Mismatch::Field {
                        command,
                        name,
                        values,
                    },
                )?;
            }
        }
        Ok(())
    }

    fn pinned(&mut self, turns: &[Turn], pinned: Both<&[(Region, usize)]>) -> Verdict {
        for &(region, bytes) in pinned.theirs {
            self.images.entry(region).or_default().theirs = vec![0; bytes];
        }
        for &(region, bytes) in pinned.ours {
            self.images.entry(region).or_default().ours = vec![0; bytes];
        }
        let regions: BTreeSet<_> = pinned
            .theirs
            .iter()
            .chain(pinned.ours)
            .map(|new| new.0)
            .collect();
        for region in regions {
            let bytes = both(
                self.images[&region].theirs.len(),
                self.images[&region].ours.len(),
            );
            if bytes.theirs != bytes.ours {
                self.excuse(turns, Mismatch::Size { region, bytes })?;
            }
        }
        Ok(())
    }

    /// Brings both images up to date.
    fn apply(&mut self, lines: Both<&[Line]>) -> Suspects {
        let mut touched = BTreeMap::new();
        for (lines, is_ours) in [(lines.theirs, false), (lines.ours, true)] {
            for line in lines {
                let Both { theirs, ours } = self.images.get_mut(&line.region).unwrap();
                let image = &mut if is_ours { ours } else { theirs }[line.offset..];
                let changed: &mut u64 = touched.entry((line.region, line.offset)).or_default();
                for (index, (old, new)) in image.iter_mut().zip(&line.bytes).enumerate() {
                    *changed |= u64::from(old != new) << index;
                    *old = *new;
                }
            }
        }
        let mut suspects = Suspects::new();
        for ((region, start), changed) in touched {
            let offsets = (0..LINE)
                .filter(|index| changed >> index & 1 != 0)
                .map(|index| start + index);
            let image = &self.images[&region];
            let differing = offsets.filter(|&offset| differing(image, offset).is_some());
            suspects.extend(differing.map(|offset| (region, offset)));
        }
        suspects
    }

    fn bytes(&self, turns: &[Turn], suspects: &Suspects, at_doorbell: bool) -> Verdict {
        for &(region, offset) in suspects {
            if let Some(values) = differing(&self.images[&region], offset) {
                self.excuse(
                    turns,
                    Mismatch::Byte {
                        region,
                        offset,
                        values,
                        at_doorbell,
                    },
                )?;
            }
        }
        Ok(())
    }
}

fn differing(image: &Both<Vec<u8>>, offset: usize) -> Option<Both<u8>> {
    let (theirs, ours) = (*image.theirs.get(offset)?, *image.ours.get(offset)?);
    (theirs != ours).then_some(both(theirs, ours))
}
