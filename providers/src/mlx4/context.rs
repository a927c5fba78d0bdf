//! Opening the device, and what its queues share.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rdma_sys::abi::link_layer;
use rdma_sys::abi::mlx4::{AllocUcontextResp, AllocUcontextRespV3, dev_cap, version};
use rdma_sys::{DeviceInfo, Kernel, Verbs};
use zerocopy::IntoBytes;

use super::doorbell::Doorbells;
use super::layout::{CompletionEntry, QUEUE_PAIR_MASK};
use crate::Error;

const CQE_STRIDES: [usize; 4] = [32, 64, 128, 256];

pub struct Context {
    pub verbs: Arc<Verbs>,
    pub doorbells: Arc<Doorbells>,
    pub cqe_stride: usize,
    ethernet_ports: Vec<u8>,
    /// One card can have both link layers, and a CQE does not say which of its two forms it has.
    on_ethernet: QueuePairSet,
}

impl Context {
    pub fn open(kernel: Arc<dyn Kernel>, info: DeviceInfo) -> Result<Self, Error> {
        let mut response = AllocUcontextResp::default();
        let verbs = match info.abi_version {
            version::ABI_VERSION => Verbs::open(kernel, info, &[], response.as_mut_bytes())?,
            // Current kernels still speak this for a device with no capability to announce.
            version::NO_DEV_CAPS_ABI_VERSION => {
                let mut old = AllocUcontextRespV3::default();
                let verbs = Verbs::open(kernel, info, &[], old.as_mut_bytes())?;
                (response.qp_tab_size, response.bf_reg_size) = (old.qp_tab_size, old.bf_reg_size);
                verbs
            }
            other => {
                return Err(Error::Unsupported(format!(
                    "the mlx4 driver has ABI version {other}, and only 3 and 4 are supported"
                )));
            }
        };
        let cqe_stride = match response.dev_caps & dev_cap::LARGE_CQE {
            0 => size_of::<CompletionEntry>(),
            _ => response.cqe_size as usize,
        };
        if !CQE_STRIDES.contains(&cqe_stride) {
            return Err(Error::Unexpected(format!("CQEs of {cqe_stride} bytes")));
        }

        let mut ethernet_ports = Vec::new();
        for port in 1..=verbs.query_device()?.base.phys_port_cnt {
            if verbs.query_port(port)?.legacy_resp.link_layer == link_layer::ETHERNET {
                ethernet_ports.push(port);
            }
        }
        Ok(Self {
            doorbells: Arc::new(Doorbells::map(&verbs, response.bf_reg_size)?),
            verbs,
            cqe_stride,
            ethernet_ports,
            on_ethernet: QueuePairSet::new(response.qp_tab_size),
        })
    }

    pub fn assign_port(&self, queue_pair: u32, port: u8) {
        let is_ethernet = self.ethernet_ports.contains(&port);
        self.on_ethernet.set(queue_pair, is_ethernet);
    }

    #[inline]
    pub fn is_on_ethernet(&self, queue_pair: u32) -> bool {
        self.on_ethernet.contains(queue_pair)
    }
}

/// A bit for each entry of the device's table, which a queue pair's low bits index.
struct QueuePairSet(Box<[AtomicU64]>);

impl QueuePairSet {
    fn new(table_size: u32) -> Self {
        let bits = table_size
            .clamp(u64::BITS, QUEUE_PAIR_MASK)
            .next_power_of_two();
        let words = iter::repeat_with(AtomicU64::default);
        Self(words.take((bits / u64::BITS) as usize).collect())
    }

    #[inline]
    fn place(&self, number: u32) -> (&AtomicU64, u64) {
        let word = (number / u64::BITS) as usize & (self.0.len() - 1);
        (&self.0[word], 1 << (number % u64::BITS))
    }

    fn set(&self, number: u32, present: bool) {
        let (word, bit) = self.place(number);
        if present {
            word.fetch_or(bit, Relaxed);
        } else {
            word.fetch_and(!bit, Relaxed);
        }
    }

    #[inline]
    fn contains(&self, number: u32) -> bool {
        let (word, bit) = self.place(number);
        word.load(Relaxed) & bit != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_pairs_keep_their_own_link_layers() {
        let set = QueuePairSet::new(1 << 10);
        for number in [5, 69, 0x48_0006] {
            set.set(number, true);
        }
        set.set(5, false);
        let found = [5, 69, 70, 0x48_0006].map(|number| set.contains(number));
        assert_eq!(found, [false, true, false, true]);
    }
}
