//! What the kernel says about a queue pair.

use std::time::Duration;

use rdma_sys::abi::QpAttrMask;
use rdma_sys::{Errno, timers};

use super::core::Core;
use super::{Stage, command};
use crate::device::address::{Gid, PortAddress};
use crate::types::error::{Error, Result};
use crate::types::mtu::PathMtu;
use crate::types::util::readable;
use crate::work::completion::Cause;

/// How long [`Core::failure`] waits for the event that explains an error state.
const EVENT_PATIENCE: Duration = Duration::from_millis(50);

readable! {
    /// A queue pair's real state and settings at one moment. Settings that its transport or state
    /// lacks mean nothing.
    #[doc(alias = "ibv_qp_attr")]
    pub struct QueuePairAttributes {
        /// The state that the device has it in.
        stage: Stage,
        /// Its path MTU.
        path_mtu: Option<PathMtu>,
        /// Its peer's port.
        peer_address: PortAddress,
        /// Its peer's number.
        #[doc(alias = "dest_qp_num")]
        peer_number: u32,
        /// The Q_Key that datagrams to it must carry.
        q_key: u32,
        /// Its packets' service level.
        service_level: u8,
        /// Its packets' traffic class.
        traffic_class: u8,
        /// How many READs and atomics it can have outstanding.
        #[doc(alias = "max_rd_atomic")]
        read_depth: u8,
        /// How long it waits for an acknowledgement.
        #[doc(alias = "timeout")]
        ack_timeout: Option<Duration>,
        /// How often it sends again after that.
        #[doc(alias = "retry_cnt")]
        retries: u8,
        /// How often it sends again when the peer has no receive; `None` is for ever.
        #[doc(alias = "rnr_retry")]
        rnr_retries: Option<u8>,
        /// How long it tells its peer to wait when it has no receive.
        #[doc(alias = "min_rnr_timer")]
        rnr_delay: Duration,
    }
}

impl Core {
    pub fn query(&self) -> Result<QueuePairAttributes> {
        let queried = self
            .domain
            .context()
            .driver
            .query_queue_pair(&self.pair().object, QpAttrMask::all());
        let queried = queried.map_err(|errno| Error::kernel("query the queue pair", errno))?;
        let path = queried.dest;
        Ok(QueuePairAttributes {
            stage: Stage::from_code(queried.qp_state),
            path_mtu: PathMtu::from_code(queried.path_mtu),
            peer_address: PortAddress::new(
                path.dlid,
                (path.is_global != 0).then(|| Gid::from_bytes(path.dgid)),
            ),
            peer_number: queried.dest_qp_num,
            q_key: queried.qkey,
            service_level: path.sl,
            traffic_class: path.traffic_class,
            read_depth: queried.max_rd_atomic,
            ack_timeout: timers::ack_timeout(queried.timeout),
            retries: queried.retry_cnt,
            rnr_retries: command::rnr_retries(queried.rnr_retry),
            rnr_delay: timers::rnr_delay(queried.min_rnr_timer),
        })
    }

    pub fn failure(&self) -> Option<Cause> {
        let pair = self.pair();
        // The state before the events, since the event that explains it comes with it or after it.
        let state = pair.device_state(&pair.health());
        pair.context.collect_events();
        let unexplained = match state {
            Ok(Stage::Errored | Stage::SendErrored) => Some(Cause::Flushed),
            Err(Errno::EIO) => Some(Cause::DeviceGone),
            _ => None,
        };
        if unexplained == Some(Cause::Flushed) {
            pair.await_cause(EVENT_PATIENCE);
        }
        pair.health().first_cause.or(unexplained)
    }
}
