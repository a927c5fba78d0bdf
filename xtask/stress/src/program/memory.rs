//! Registering memory, lending it to peers, and attaching it.

use std::sync::Arc;

use rdma::rights::ReadWriteAtomic;
use rdma::{Buffer, Registrar, RemoteSlice};

use super::world::{Host, World};
use super::{one_in, pick};
use crate::model::{Lease, Window, noise};

const MOST_POOLS: usize = 3;
const MOST_WINDOWS: usize = 4;
const MOST_BUFFERS: usize = 16;
const MOST_ATTACHMENTS: usize = 4;

fn registrar(world: &World, host: &Host) -> Registrar {
    let registrar = host.pd.memory();
    match fastrand::u8(..8) {
        0 => registrar.also_in(&world.any_host().pd),
        1 => registrar.secret(),
        2 => registrar.iova(fastrand::u64(1..1 << 20) << 24),
        3 => registrar.relaxed_ordering(),
        _ => registrar,
    }
}

/// A buffer of at least this capacity. Now and then it is the other host's, to be refused.
pub fn buffer(world: &World, host: &Host, capacity: usize) -> Option<Buffer> {
    let host = if one_in(100) { world.any_host() } else { host };
    let pooled = || {
        let pool = host.pools.borrow_if(|p| p.buffer_capacity() >= capacity)?;
        pool.take()
    };
    let registered = || match fastrand::bool() {
        true => registrar(world, host).buffer(capacity).ok(),
        false => registrar(world, host)
            .register(vec![0; capacity.max(1)])
            .ok(),
    };
    let kept = host.buffers.take_if(|kept| kept.capacity() >= capacity);
    kept.or_else(pooled).or_else(registered)
}

/// Takes back buffers that the library has returned.
pub fn recycle(world: &World, host: &Host, buffers: impl IntoIterator<Item = Buffer>) {
    for buffer in buffers {
        if fastrand::bool() {
            drop(host.buffers.put_within(buffer, MOST_BUFFERS));
        } else if one_in(50) {
            world.discard(buffer);
        }
    }
}

pub fn discard_buffer(world: &World) -> Option<()> {
    let buffer = world.any_host().buffers.take()?;
    match fastrand::bool() {
        true => world.discard(buffer.into_vec()),
        false => world.discard(buffer),
    }
    Some(())
}

pub fn create_pool(world: &World) -> Option<()> {
    let (host, size) = (world.any_host(), world.plan.size);
    let (count, capacity) = (pick(&[1, 8, 64]), pick(&[size, size, size / 3]));
    let registrar = registrar(world, host);
    let pool = match fastrand::bool() {
        true => registrar.pool(count, capacity).ok()?,
        false => registrar
            .pool_in(vec![0; count * capacity], capacity)
            .ok()?,
    };
    drop(host.pools.put_within(pool, MOST_POOLS));
    Some(())
}

pub fn discard_pool(world: &World) -> Option<()> {
    world.discard(world.any_host().pools.take()?);
    Some(())
}

pub fn lend(world: &World) -> Option<()> {
    let host = world.any_host();
    let length = world.plan.size * pick(&[1, 4, 4, 4]);
    let mut buffer = buffer(world, host, length)?;
    buffer.set_len(length).unwrap();
    buffer.copy_from_slice(&noise(length));
    let (start, writable) = (buffer.as_ptr().addr(), !one_in(5));
    let grant = world.grants.lend(start, length, writable);
    let lent = match writable {
        true => buffer.expose(ReadWriteAtomic).map(|memory| {
            let remote = memory.remote_in(&host.pd).unwrap_or(memory.remote());
            (remote.address(), remote.key(), Lease::Exposed(memory))
        }),
        false => buffer.share_with_peers().map(|memory| {
            let remote = memory.remote_in(&host.pd).or(memory.remote()).unwrap();
            (remote.address(), remote.key(), Lease::Shared(memory))
        }),
    };
    let Ok((address, key, lease)) = lent else {
        world.grants.end(grant);
        return None;
    };
    // Requests that name an earlier window with this key and address would reach the new one.
    let end = address + length as u64;
    let is_spoilt = world.hosts.iter().any(|host| {
        let keys = host.keys.lock().unwrap();
        (keys.iter()).any(|old| old.0 == key && old.1 < end && address < old.2)
    });
    host.keys.lock().unwrap().push((key, address, end));
    let remote = RemoteSlice::from_parts(address, length as u64, key).unwrap();
    let window = Window::new(lease, grant, start, remote, is_spoilt);
    if let Some(surplus) = host.windows.put_within(window, MOST_WINDOWS) {
        end_lease(world, &surplus);
    }
    Some(())
}

pub fn end_lease(world: &World, window: &Window) -> Option<()> {
    let lease = window.lease.lock().unwrap().take()?;
    if one_in(20) {
        world.forgotten.put(Box::new(lease));
        return Some(());
    }
    drop(lease);
    // If the kernel refused, the key is still good and the memory is leaked.
    if !world.plan.may_leak {
        world.grants.end(window.grant);
    }
    Some(())
}

/// Now and then the window stays on its shelf, so that peers go on using its key.
fn retire(host: &Host, window: Arc<Window>) {
    if one_in(8) {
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
        Lease::Exposed(memory) => memory.revoke().map_err(|e| Lease::Exposed(e.into_inner())),
        Lease::Shared(memory) => memory
            .into_buffer()
            .map_err(|e| Lease::Shared(e.into_inner())),
    };
    match revoked {
        Ok(buffer) => {
            drop(lease);
            world.grants.end(window.grant);
            assert_eq!(buffer.as_ptr().addr(), window.start, "revoking moved it");
            host.buffers.put(buffer);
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
    match window.lease.lock().unwrap().as_ref()? {
        Lease::Exposed(memory) => {
            let new = super::pair::on_any!(&mut pair.qp, |qp| qp.attach(memory)).ok()?;
            attached.exposed.push((window.clone(), new));
        }
        Lease::Shared(memory) => {
            let new = super::pair::on_any!(&mut pair.qp, |qp| qp.attach(memory)).ok()?;
            attached.shared = Some((window.clone(), new));
        }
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
    if let Err(refused) = super::pair::on_any!(&mut pair.qp, |qp| qp.detach(attached)) {
        exposed.push((window, refused.into_inner()));
    }
    Some(())
}
