//! The chip's half of a queue pair: taking WQEs from its rings.

use rdma_providers::hns::layout::wqe;

use super::Chip;
use super::cq::{cookie, uncookie};
use super::qp::Qp;
use super::receive::read_receive;
use super::wqe::{Neighbours, Words, decode};
use crate::frontend::{ReceiveWork, SendWork, Status};

impl Qp {
    fn has_valid_owner(&self, number: u32, first_word: u32) -> bool {
        (wqe::OWNER.of(first_word) != 0) == (number & self.send_wqes.entries == 0)
    }

    /// In owner mode, a queue that is already running takes a valid WQE with no doorbell.
    fn reads_ahead(&self, chip: &Chip) -> bool {
        let number = self.sends.taken.into();
        (chip.owner_mode && self.is_sending && self.sends.flush_to.is_none())
            && self.has_valid_owner(number, self.memory.get(self.send_wqes.slot(number)))
    }

    pub fn next_send(&mut self, chip: &Chip, neighbours: &Neighbours) -> Option<SendWork> {
        self.is_sending = self.sends.waiting(self.send_wqes.entries) > 0 || self.reads_ahead(chip);
        let number = self.is_sending.then(|| self.sends.take())?;
        let words: Words = self.memory.get(self.send_wqes.slot(number));
        // Both of the chip's drivers trust only the bits of a CQE's counter that index the ring.
        let cookie = cookie(wqe::OPCODE.get(&words), self.send_wqes.index(number));
        let is_wrongly_direct = wqe::DIRECT.get(&words) != 0
            && !(chip.direct_wqe
                && wqe::DIRECT_PRODUCER.get(&words) == u32::from(self.sends.taken));
        let work = if is_wrongly_direct || !self.has_valid_owner(number, words[0]) {
            Err(Status::LocalQpOperation)
        } else {
            decode(self, &words, cookie, neighbours)
        };
        let mut work = work.unwrap_or_else(|status| SendWork::invalid(cookie, status));
        if let Some(level) = work.datagram.map(|to| to.address.service_level) {
            // The chip may lose a CQE when the service level changes. Here it always does.
            work.signalled &= self
                .datagram_level
                .replace(level)
                .is_none_or(|last| last == level);
        }
        Some(work)
    }

    pub fn next_receive(&mut self, chip: &Chip) -> Option<ReceiveWork> {
        let is_posted = self.receives.waiting(self.receive_wqes.entries) > 0;
        let number = is_posted.then(|| self.receives.take())?;
        Some(read_receive(chip, &self.memory, self.receive_wqes, number))
    }

    /// Puts a short payload in place of the receive WQE that it consumed.
    pub fn replace_receive(&self, cookie: u64, payload: &[u8]) {
        let (_, index) = uncookie(cookie);
        self.memory.write(self.receive_wqes.slot(index), payload);
    }
}
