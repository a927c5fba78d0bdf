//! Unordered delivery. It always runs on `sim:efa`, whichever device is named.

use std::time::Duration;

use crate::Result;
use crate::host::Host;
use rdma::rights::WriteOnly;
use rdma::sim::{Fabric, Faults};
use rdma::state::Rts;
use rdma::transport::Srd;
use rdma::{Destination, Exposed, QueuePair, SrdRequest};

const PAGE: usize = 4096;
const PAGES: usize = 20;
/// How long a packet takes.
const HOP: Duration = Duration::from_micros(10);

struct End {
    host: Host,
    qp: QueuePair<Srd, Rts>,
    peer: Destination<Srd>,
}

// ANCHOR: introduce
fn introduce(a: Host, b: Host) -> Result<(End, End)> {
    let start = |host: &Host| -> Result<QueuePair<Srd, Rts>> {
        Ok(host.queue_pair::<Srd>()?.ready_to_receive()?.ready_to_send()?)
    };
    let (a_qp, b_qp) = (start(&a)?, start(&b)?);
    let to_b = a_qp.destination(&b_qp.endpoint())?;
    let to_a = b_qp.destination(&a_qp.endpoint())?;
    Ok((End { host: a, qp: a_qp, peer: to_b }, End { host: b, qp: b_qp, peer: to_a }))
}
// ANCHOR_END: introduce

/// A writer and a reader, on a network that moves only when it is told to.
struct Rig {
    fabric: Fabric,
    writer: End,
    reader: End,
}

impl Rig {
    fn new() -> Result<Self> {
        let fabric = Fabric::new(1);
        fabric.pause();
        fabric.set_faults(Faults::builder().delay(HOP).build())?;
        let host = || Host::on(fabric.add("sim:efa")?.open()?);
        let (writer, reader) = introduce(host()?, host()?)?;
        Ok(Self { fabric, writer, reader })
    }

    /// Runs the network until the reader has a completion.
    fn wait_for_an_immediate(&mut self) -> Result {
        loop {
            match self.reader.host.cq.poll_one() {
                Some(completion) => return Ok(completion.outcome().map(drop)?),
                None => self.fabric.run_for(HOP),
            }
        }
    }

    /// Says whether any of 50 transfers is incomplete when `transfer` returns.
    fn is_ever_torn(
        &mut self,
        transfer: fn(&mut Self, &Exposed<WriteOnly>) -> Result,
    ) -> Result<bool> {
        let (mut is_torn, mut seen) = (false, vec![0; PAGES * PAGE]);
        for _ in 0..50 {
            let memory = self.reader.host.pd.buffer(seen.len())?.expose(WriteOnly)?;
            transfer(self, &memory)?;
            memory.copy_out(0, &mut seen)?;
            is_torn |= seen.contains(&0);
            self.fabric.run_for(1000 * HOP);
            self.writer.host.cq.poll().for_each(drop);
        }
        Ok(is_torn)
    }
}

// ANCHOR: wrong
fn trust_the_last(rig: &mut Rig, memory: &Exposed<WriteOnly>) -> Result {
    rig.reader.qp.post_recv((), 0)?;
    let End { host, qp, peer } = &mut rig.writer;
    for index in 0..PAGES {
        let slot = memory.remote().slice(index * PAGE, PAGE)?;
        let write = SrdRequest::write(host.pd.buffer_from(&[1; PAGE])?, slot, peer);
        qp.post(if index == PAGES - 1 { write.immediate(0) } else { write })?;
    }
    rig.wait_for_an_immediate()
}
// ANCHOR_END: wrong

// ANCHOR: count
fn count_them_all(rig: &mut Rig, memory: &Exposed<WriteOnly>) -> Result {
    rig.reader.qp.post_recv_batch([((), 0); PAGES])?;
    let End { host, qp, peer } = &mut rig.writer;
    for index in 0..PAGES {
        let slot = memory.remote().slice(index * PAGE, PAGE)?;
        let write = SrdRequest::write(host.pd.buffer_from(&[1; PAGE])?, slot, peer);
        qp.post(write.immediate(0))?;
    }
    (0..PAGES).try_for_each(|_| rig.wait_for_an_immediate())
}
// ANCHOR_END: count

pub fn run(_: &str) -> Result {
    let mut rig = Rig::new()?;
    println!("trusting the last, torn: {}", rig.is_ever_torn(trust_the_last)?);
    println!("counting them all, torn: {}", rig.is_ever_torn(count_them_all)?);

    let Rig { fabric, writer, reader } = &mut rig;
    // ANCHOR: failure
    let revoked = reader.host.pd.buffer(8)?.expose(WriteOnly)?.remote();
    let word = writer.host.pd.buffer(8)?;
    writer.qp.post(SrdRequest::write(word, revoked, &writer.peer))?;
    fabric.run_for(1000 * HOP);
    if let Err(failure) = writer.host.wait()?.outcome() {
        println!("the request: {}", failure.cause());
    }
    println!("the queue pair's failure: {:?}", writer.qp.failure());
    // ANCHOR_END: failure
    Ok(())
}
