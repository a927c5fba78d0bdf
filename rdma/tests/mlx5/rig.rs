//! Two completion queues on one device, and connections between them.

use rdma::sim::Fabric;
use rdma::state::Rts;
use rdma::transport::Rc;
use rdma::{
    Buffer, Buffers, Completion, CompletionOptions, CompletionQueue, Device, InlineScatter,
    LocalAddress, ProtectionDomain, QueuePair, RecvCaps, SendCaps,
};

use crate::common::{PATIENCE, join};

pub type Connection = QueuePair<Rc, Rts>;

pub struct Rig {
    pub device: Device,
    pub pd: ProtectionDomain,
    pub local: LocalAddress,
    pub requester: CompletionQueue,
    pub responder: CompletionQueue,
}

impl Rig {
    pub fn new(name: &str, entries: usize, wide: bool) -> Self {
        let device = Fabric::new(5).add(name).unwrap().open().unwrap();
        let options = CompletionOptions::builder().wide_entries(wide).build();
        Self {
            pd: device.protection_domain().unwrap(),
            local: device.port(1).unwrap().address().unwrap(),
            requester: device.completion_queue_with(entries, options).unwrap(),
            responder: device.completion_queue_with(entries, options).unwrap(),
            device,
        }
    }

    /// The requester's end, and the responder's.
    pub fn connect(
        &self,
        send: SendCaps,
        recv: RecvCaps,
        scatter: InlineScatter,
    ) -> (Connection, Connection) {
        let [first, second] = [&self.requester, &self.responder].map(|cq| {
            let builder = self.pd.queue_pair::<Rc>().inline_scatter(scatter);
            let created = builder.send(cq, send).recv(cq, recv).create().unwrap();
            created.init(&self.local).unwrap()
        });
        join(first, second)
    }

    pub fn buffer(&self, length: usize) -> Buffer {
        self.pd.buffer(length).unwrap()
    }

    /// `bytes`, in `count` buffers of nearly equal lengths.
    pub fn split(&self, bytes: &[u8], count: usize) -> Buffers {
        let edge = |index: usize| index * bytes.len() / count;
        let piece = |index| {
            self.pd
                .buffer_from(&bytes[edge(index)..edge(index + 1)])
                .unwrap()
        };
        (0..count).map(piece).collect()
    }
}

pub fn variants() -> impl Iterator<Item = &'static str> {
    rdma::sim::variants().filter(|name| name.starts_with("sim:mlx5"))
}

pub fn sends(depth: usize, segments: usize, inline: usize) -> SendCaps {
    SendCaps::builder()
        .depth(depth)
        .segments(segments)
        .inline(inline)
        .build()
}

pub fn receives(depth: usize, segments: usize) -> RecvCaps {
    RecvCaps::builder().depth(depth).segments(segments).build()
}

/// Bytes that are never 0, and that differ with the seed and with their position.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length)
        .map(|index| ((seed * 31 + index) % 251 + 1) as u8)
        .collect()
}

/// The next completion, which must be a success.
pub fn next(cq: &mut CompletionQueue) -> Completion {
    let completion = cq.wait(PATIENCE).unwrap().expect("a completion arrives");
    completion.outcome().unwrap();
    completion
}

pub fn contents(completion: Completion) -> Vec<u8> {
    completion
        .into_buffers()
        .into_iter()
        .flat_map(|buffer| buffer.to_vec())
        .collect()
}
