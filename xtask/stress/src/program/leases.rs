//! Lending memory to peers, and attaching it.

use std::sync::Arc;

use rdma::RemoteSlice;
use rdma::rights::{ReadOnly, ReadWriteAtomic};

use super::memory::{buffer, registrar};
use super::pair::{Frozen, on_any};
use super::queues::Srq;
use super::world::{Host, World};
use super::{one_in, pick};
use crate::model::{Allocation, Flag, Lease, Window, noise};
use crate::watch::{Grant, Grants};

const MOST_WINDOWS: usize = 4;
const MOST_ATTACHMENTS: usize = 4;

/// Travels with a foreign range's keeper. From its drop on, no device may touch the range.
struct Witness(Arc<Grants>, Grant, Flag);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.end(self.1);
        self.2.raise();
    }
}

/// A lease, where its memory starts, and the grant that the program must end.
type Lent = (Lease, usize, Option<Grant>);

fn lend_buffer(world: &World, host: &Host, length: usize) -> Option<Lent> {
    let mut buffer = buffer(world, host, length)?;
    buffer.clear();
    buffer.extend_from_slice(&noise(length)).unwrap();
    let (start, writable) = (buffer.as_ptr().addr(), !one_in(5));
    let grant = world.grants.lend(start, length, writable);
    let lease = match writable {
        true => buffer.expose(ReadWriteAtomic).map(Lease::Exposed),
        false => buffer.share_with_peers().map(Lease::Shared),
    };
    let lease = lease.inspect_err(|_| world.grants.end(grant)).ok()?;
    Some((lease, start, Some(grant)))
}

fn lend_foreign(world: &World, host: &Host, length: usize, ended: &Flag) -> Option<Lent> {
    let bytes = Allocation::new(noise(length));
    let start = bytes.start();
    let grant = world.grants.lend(start, length, true);
    let witness = Witness(world.grants.clone(), grant, ended.clone());
    let memory = bytes.register(&registrar(world, host), witness).ok()?;
    Some((Lease::Foreign(memory, bytes), start, None))
}

/// Its grant never ends, since nothing says when its keys do. The sanitizer watches its bytes.
fn lend_read_only(world: &World, host: &Host, length: usize) -> Option<Lent> {
    let bytes = Arc::<[u8]>::from(noise(length));
    let start = bytes.as_ptr().addr();
    world.grants.lend(start, length, false);
    let memory = registrar(world, host).read_only(bytes, ReadOnly).ok()?;
    Some((Lease::ReadOnly(memory), start, None))
}

pub fn lend(world: &World) -> Option<()> {
    let (host, ended) = (world.any_host(), Flag::default());
    let length = world.plan.size * pick(&[1, 4, 4, 4]);
    let (lease, start, grant) = match fastrand::u8(..8) {
        0 | 1 => lend_foreign(world, host, length, &ended)?,
        2 => lend_read_only(world, host, length)?,
        _ => lend_buffer(world, host, length)?,
    };
    macro_rules! parts {
        ($memory:expr, $first:expr) => {{
            let remote = $memory.remote_in(&host.pd).unwrap_or($first);
            (remote.address(), remote.key())
        }};
    }
    let (address, key) = match &lease {
        Lease::Exposed(memory) => parts!(memory, memory.remote()),
        Lease::Shared(memory) => parts!(memory, memory.remote().unwrap()),
        Lease::Foreign(memory, _) => parts!(memory, memory.remote()),
        Lease::ReadOnly(memory) => parts!(memory, memory.remote()),
    };
    let remote = RemoteSlice::from_parts(address, length as u64, key).unwrap();
    let window = Window::new(lease, grant, ended, start, remote);
    if let Some(surplus) = host.windows.put_within(window, MOST_WINDOWS) {
        end_lease(world, &surplus);
    }
    Some(())
}

/// Follows the withdrawal of a buffer's keys.
fn note_end(world: &World, window: &Window) {
    if let Some(grant) = window.grant {
        world.grants.end(grant);
        window.ended.raise();
    }
}

fn end_lease(world: &World, window: &Window) -> Option<()> {
    let lease = window.lease.lock().unwrap().take()?;
    if one_in(20) {
        world.forgotten.put(Box::new(lease));
        return Some(());
    }
    drop(lease);
    // If the kernel refused, the key is still good and the memory is leaked.
    if !world.plan.may_leak {
        note_end(world, window);
    }
    Some(())
}

/// Now and then the window stays on its shelf, so that peers go on using its key, which the next
/// registration gets.
fn retire(host: &Host, window: Arc<Window>) {
    if one_in(4) {
        host.windows.put(window);
    }
}

pub fn drop_lease(world: &World) -> Option<()> {
    let host = world.any_host();
    let window = host.windows.take()?;
    end_lease(world, &window)?;
    retire(host, window);
    Some(())
}

pub fn revoke(world: &World) -> Option<()> {
    let host = world.any_host();
    let window = host.windows.take()?;
    let mut lease = window.lease.lock().unwrap();
    let revoked = match lease.take()? {
        Lease::Exposed(memory) => {
            (memory.revoke().map(Some)).map_err(|e| Lease::Exposed(e.into_inner()))
        }
        Lease::Shared(memory) => {
            (memory.into_buffer().map(Some)).map_err(|e| Lease::Shared(e.into_inner()))
        }
        Lease::Foreign(memory, bytes) => {
            (memory.revoke().map(|()| None)).map_err(|e| Lease::Foreign(e.into_inner(), bytes))
        }
        read_only => Err(read_only),
    };
    match revoked {
        Ok(buffer) => {
            drop(lease);
            note_end(world, &window);
            assert!(window.ended.is_raised(), "the keeper outlived its keys");
            if let Some(buffer) = buffer {
                assert_eq!(buffer.as_ptr().addr(), window.start, "revoking moved it");
                host.buffers.put(buffer);
            }
            retire(host, window);
        }
        Err(refused) => {
            *lease = Some(refused);
            drop(lease);
            host.windows.put(window);
        }
    }
    Some(())
}

pub fn attach(world: &World) -> Option<()> {
    let pair = &mut *world.pairs.borrow()?;
    let window = world.hosts[pair.state.host].windows.borrow()?.clone();
    let attached = &mut pair.state.attached;
    macro_rules! attach {
        ($memory:expr) => {
            on_any!(&mut pair.qp, |qp| qp.attach($memory)).ok()?
        };
    }
    let own = window.clone();
    match window.lease.lock().unwrap().as_ref()? {
        Lease::Exposed(memory) => attached.exposed.push((own, attach!(memory))),
        Lease::Foreign(memory, _) => attached.foreign = Some((own, attach!(memory))),
        Lease::Shared(memory) => attached.shared = Some((own, Frozen::Shared(attach!(memory)))),
        Lease::ReadOnly(memory) => attached.shared = Some((own, Frozen::ReadOnly(attach!(memory)))),
    }
    if attached.exposed.len() > MOST_ATTACHMENTS {
        world.discard(attached.exposed.remove(0).1);
    }
    Some(())
}

pub fn detach(world: &World) -> Option<()> {
    let pair = &mut *world
        .pairs
        .borrow_if(|p| !p.state.attached.exposed.is_empty())?;
    let exposed = &mut pair.state.attached.exposed;
    let (window, attached) = exposed.swap_remove(fastrand::usize(..exposed.len()));
    if let Err(refused) = on_any!(&mut pair.qp, |qp| qp.detach(attached)) {
        exposed.push((window, refused.into_inner()));
    }
    Some(())
}

macro_rules! on_shared {
    ($value:expr, |$srq:ident| $body:expr) => {
        match $value {
            Srq::Rc($srq) => $body,
            Srq::Ud($srq) => $body,
        }
    };
}

pub fn attach_to_shared(world: &World) -> Option<()> {
    let host = world.any_host();
    let queue = &mut *host.shared_queues.borrow()?;
    let window = host.windows.borrow()?.clone();
    match window.lease.lock().unwrap().as_ref()? {
        Lease::Exposed(memory) => {
            let new = on_shared!(&mut queue.srq, |srq| srq.attach(memory)).ok()?;
            queue.attached.exposed.push((window.clone(), new));
        }
        // On hns, no RC queue pair could join the queue afterwards.
        Lease::Foreign(memory, _) if !host.name.contains("hns") => {
            let new = on_shared!(&mut queue.srq, |srq| srq.attach(memory)).ok()?;
            queue.attached.foreign = Some((window.clone(), new));
        }
        _ => return None,
    }
    if queue.attached.exposed.len() > MOST_ATTACHMENTS {
        world.discard(queue.attached.exposed.remove(0).1);
    }
    Some(())
}

pub fn detach_from_shared(world: &World) -> Option<()> {
    let queue = &mut *world.any_host().shared_queues.borrow()?;
    let (window, attached) = queue.attached.exposed.pop()?;
    if let Err(refused) = on_shared!(&mut queue.srq, |srq| srq.detach(attached)) {
        queue.attached.exposed.push((window, refused.into_inner()));
    }
    Some(())
}
