//! The transitions of a connection whose path and PSNs the kernel's connection manager chose.

use std::sync::Arc;

use rdma_sys::abi::QpAttr;
use rdma_sys::cm::{Greeting, Id, Offer};

use super::caps::MAX_FINITE_RETRIES;
use super::command::{self, Peer, RNR_RETRY_FOR_EVER};
use super::core::Core;
use super::moves::whole_power_of_two;
use super::{Retries, Stage};
use crate::types::error::{Error, Result};
use crate::types::mtu::PathMtu;

/// Dropping it disconnects, or answers a peer that has, whoever else still watches the id.
pub(crate) struct Managed(Arc<Id>);

impl Drop for Managed {
    fn drop(&mut self) {
        // It fails only if the device has gone, or in a forked child.
        let _ = self.0.disconnect();
    }
}

const CONNECT: &str = "connect the queue pair";

impl Core {
    /// What it tells the peer. A server has the `request`, and asks for no more than that offers.
    pub fn offer<'a>(
        &self,
        request: Option<&Greeting>,
        retries: Retries,
        data: &'a [u8],
    ) -> Result<Offer<'a>> {
        // What would stop a transition is refused before the peer hears anything.
        command::ready_to_send(0, Some((retries, 1)))?;
        if let Some(cause) = self.failure() {
            let operation = CONNECT;
            return Err(Error::failed(operation, cause));
        }
        let depth = self.read_depth;
        let (reads_served, reads_issued) = request.map_or((depth, depth), |peer| {
            let served_there = peer.reads_served.min(whole_power_of_two(peer.reads_served));
            (depth.min(peer.reads_issued), depth.min(served_there))
        });
        Ok(Offer {
            queue_pair: self.number,
            has_shared_receives: self.pair().shared.is_some(),
            reads_served,
            reads_issued,
            // The peer takes this count as its own, and it may be on rxe.
            retries: retries.retries.min(MAX_FINITE_RETRIES),
            rnr_retries: retries.rnr_retries.unwrap_or(RNR_RETRY_FOR_EVER),
            data,
        })
    }

    /// From Init to RTS, with the manager's attributes for RTR and for RTS.
    pub fn follow(
        &mut self,
        [receive, send]: &[QpAttr; 2],
        mtu: PathMtu,
        peer: &Greeting,
        retries: Retries,
    ) -> Result<()> {
        let path = &receive.ah_attr;
        let far_end = Peer {
            route: self.link(CONNECT)?.origin.route_along(path)?,
            mtu,
            number: receive.dest_qp_num,
            psn: receive.rq_psn,
            source_path_bits: path.src_path_bits,
            static_rate: path.static_rate,
        };
        self.set_psn(send.sq_psn)?;
        self.connect_to(&far_end, peer.reads_served)?;
        self.ready_to_send(retries)
    }

    /// Makes the connection last until the queue pair is dropped, reset or moved to the error state.
    pub fn keep(&mut self, id: Arc<Id>) -> Result<()> {
        self.link_in(CONNECT, Stage::Rts)?.managed = Some(Managed(id));
        Ok(())
    }
}
