//! Each connection's own task, which refills its receive queue and sees its peer go.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rdma_providers::driver::Transport as Kind;

use super::connection::Shared;
use super::readiness::Readiness;
use super::route::{Allowance, End, Route};
use crate::lifeline::Liveness;
use crate::memory::Pool;
use crate::types::transport::Connected;
use crate::types::util::lock;

/// How long packets that the peer sent before it hung up have to arrive. They take another path.
const LAST_PACKETS: Duration = Duration::from_secs(1);

pub(super) fn watch<T: Connected>(
    shared: &Arc<Shared<T>>,
    route: Arc<Route>,
    stream: Option<Readiness>,
    send_depth: usize,
) -> impl Future<Output = ()> + use<T> {
    let (pool, shared) = (shared.hub.pool.clone(), Arc::downgrade(shared));
    async move {
        let end = tokio::select! {
            end = route.end.wait() => *end,
            Some(end) = refill(shared, &route, pool) => end,
            Some(()) = hang_up(stream, &route) => {
                // On RC those can only be acknowledgements, so an empty send queue expects none.
                let none_is_expected = async {
                    match T::KIND {
                        Kind::Rc => route.room.acquire_many(send_depth as u32).await,
                        _ => pending().await,
                    }
                };
                let _room = tokio::time::timeout(LAST_PACKETS, none_is_expected).await;
                return route.end(End::PeerLeft);
            }
        };
        route.end(end);
    }
}

async fn refill<T: Connected>(shared: Weak<Shared<T>>, route: &Route, pool: Pool) -> Option<End> {
    let Allowance::Own(receives) = &route.allowance else {
        return None;
    };
    loop {
        receives.acquire().await.ok()?.forget();
        let buffer = pool.take_async().await;
        let shared = shared.upgrade()?;
        let mut qp = lock(&shared.qp);
        // The queue can be full only if the user had filled it before the adoption.
        if qp.recv_room() > 0
            && let Err(error) = qp.post_recv(buffer, 0)
        {
            return Some(End::CannotRefill(error.kind()));
        }
    }
}

async fn hang_up(stream: Option<Readiness>, route: &Route) -> Option<()> {
    let stream = stream?;
    while lock(&route.lifeline).as_ref()?.check() == Liveness::Here {
        stream.changed().await.ok()?;
    }
    Some(())
}
