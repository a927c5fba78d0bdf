//! The set-up that the later chapters share.

use crate::{PATIENCE, Result};
use rdma::state::{Init, OwnRq, Receives, Rts};
use rdma::transport::{Rc, Transport};
use rdma::{Buffer, Completion, CompletionQueue, Device, LocalAddress};
use rdma::{ProtectionDomain, QueuePair, RecvCaps, SendCaps};

// ANCHOR: host
/// What one machine needs before it can make queue pairs.
pub struct Host {
    pub local: LocalAddress,
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
}

impl Host {
    pub fn open(name: &str) -> Result<Self> {
        Self::on(Device::open(name)?)
    }

    pub fn on(device: Device) -> Result<Self> {
        Ok(Self {
            local: device.port(1)?.address()?,
            pd: device.protection_domain()?,
            cq: device.completion_queue(500)?,
        })
    }

    pub fn queue_pair<T: Transport>(&self) -> Result<QueuePair<T, Init>> {
        let builder = self.pd.queue_pair().send(&self.cq, SendCaps::default());
        let qp = builder.recv(&self.cq, RecvCaps::default()).create()?;
        Ok(qp.init(&self.local)?)
    }

    /// The next completion, good or bad.
    pub fn wait(&mut self) -> Result<Completion> {
        Ok(self.cq.wait(PATIENCE)?.ok_or("timed out")?)
    }

    /// The next completion, if its request succeeded.
    pub fn success(&mut self) -> Result<Completion> {
        let completion = self.wait()?;
        completion.outcome()?;
        Ok(completion)
    }

    /// The buffer of the next completion, if its request succeeded.
    pub fn buffer_back(&mut self) -> Result<Buffer> {
        Ok(self.success()?.into_buffer().ok_or("it had no buffer")?)
    }
}
// ANCHOR_END: host

// ANCHOR: connect
pub type Connected<R = OwnRq> = QueuePair<Rc, Rts, R>;

/// Connects two queue pairs of this process to each other.
pub fn connect<R: Receives>(
    a: QueuePair<Rc, Init>,
    b: QueuePair<Rc, Init, R>,
) -> Result<(Connected, Connected<R>)> {
    let (to_a, to_b) = (a.endpoint(), b.endpoint());
    let (a, b) = (a.ready_to_receive(&to_b)?, b.ready_to_receive(&to_a)?);
    Ok((a.ready_to_send()?, b.ready_to_send()?))
}
// ANCHOR_END: connect

// ANCHOR: pair
/// A client and a server, each with its end of a connection.
pub fn connected_hosts(name: &str) -> Result<[(Host, Connected); 2]> {
    let (client, server) = (Host::open(name)?, Host::open(name)?);
    let (to_server, to_client) = connect(client.queue_pair()?, server.queue_pair()?)?;
    Ok([(client, to_server), (server, to_client)])
}
// ANCHOR_END: pair
