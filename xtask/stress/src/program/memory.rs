//! Registering buffers and pools.

use rdma::{Buffer, Registrar};

use super::world::{Host, World};
use super::{one_in, pick};

const MOST_POOLS: usize = 3;
const MOST_BUFFERS: usize = 16;

pub fn registrar(world: &World, host: &Host) -> Registrar {
    let registrar = host.pd.memory();
    match fastrand::u8(..8) {
        0 => registrar.also_in(&world.any_host().pd),
        1 => registrar.secret(),
        // Few, so that leases meet at the same address.
        2 => registrar.iova(fastrand::u64(..3) << 24),
        3 => registrar.relaxed_ordering(),
        _ => registrar,
    }
}

/// A buffer of at least this capacity. Now and then it is the other host's, to be refused.
pub fn buffer(world: &World, host: &Host, capacity: usize) -> Option<Buffer> {
    let host = if one_in(100) { world.any_host() } else { host };
    let pooled = || {
        let pool = host.pools.borrow_if(|p| p.buffer_capacity() >= capacity)?;
        let buffer = pool.take()?;
        assert!(buffer.is_empty(), "a pool's buffer shows old bytes");
        Some(buffer)
    };
    let registered = || match fastrand::bool() {
        true => registrar(world, host).buffer(capacity).ok(),
        false => registrar(world, host)
            .register(vec![0; capacity.max(1)])
            .ok(),
    };
    let kept = host.buffers.take_if(|kept| kept.capacity() >= capacity);
    let mut buffer = kept.or_else(pooled).or_else(registered)?;
    if one_in(4) {
        let length = buffer.len();
        buffer.set_len(buffer.capacity()).unwrap();
        let is_clean = buffer[length..].iter().all(|byte| *byte == 0);
        assert!(is_clean, "old bytes came into view");
    }
    Some(buffer)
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
