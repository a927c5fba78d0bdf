//! The sizes and tuning of queues.

use std::time::Duration;

use rdma_providers::driver::RecvSize;
use rdma_providers::hns::layout::HIP08;
use rdma_providers::work::MAX_SEGMENTS;
use typed_builder::TypedBuilder;

use crate::device::Device;
use crate::types::error::{Result, check_count, check_range};
use crate::types::settings::settings;

/// That of rdma-core's examples.
pub(super) const DEFAULT_Q_KEY: u32 = 0x1111_1111;

/// The size of a send queue.
///
/// Its builder has these setters, all optional:
///
/// - `depth(usize)`: how many requests can be outstanding. The default is 64.
/// - `segments(usize)`: how many segments a request can have. The default is 1.
/// - `inline(usize)`: how many bytes a request can carry inline. The default is 32, which every
///   device takes.
///
/// ```
/// let mut caps = rdma::SendCaps::builder().depth(256).segments(2).build();
///
/// // Every struct of settings also has `with_` methods, for a setting that is not always made.
/// # let small_messages = true;
/// if small_messages {
///     caps = caps.with_inline(128);
/// }
/// ```
#[doc(alias = "ibv_qp_cap")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TypedBuilder)]
#[non_exhaustive]
pub struct SendCaps {
    #[builder(default = 64)]
    pub(crate) depth: usize,
    #[builder(default = 1)]
    pub(crate) segments: usize,
    #[builder(default = 32)]
    pub(crate) inline: usize,
}

/// The size of a receive queue, shared or not.
///
/// Its builder has these setters, all optional:
///
/// - `depth(usize)`: how many receives can be outstanding. The default is 64.
/// - `segments(usize)`: how many segments a receive can have. The default is 1.
///
/// ```
/// let caps = rdma::RecvCaps::builder().depth(256).build();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, TypedBuilder)]
#[non_exhaustive]
pub struct RecvCaps {
    #[builder(default = 64)]
    pub(crate) depth: usize,
    #[builder(default = 1)]
    pub(crate) segments: usize,
}

impl RecvCaps {
    /// The size to create, which on UD has a segment for each datagram's prefix.
    pub(crate) fn checked(
        self,
        is_datagram: bool,
        max_depth: usize,
        max_segments: usize,
    ) -> Result<RecvSize> {
        let hidden = usize::from(is_datagram);
        let most = max_segments.min(MAX_SEGMENTS).saturating_sub(hidden);
        Ok(RecvSize {
            depth: check_count("a receive queue depth", self.depth, max_depth)?,
            segments: check_count("a receive segment count", self.segments, most)? + hidden as u32,
        })
    }
}

/// How long a reliable connection keeps trying before a request fails.
///
/// Devices know only certain durations, so each is rounded up to the next of those.
///
/// Its builder has these setters, all optional:
///
/// - `ack_timeout(Duration)`: how long to wait for an acknowledgement: 4.096 µs times a power of
///   two, up to 8,796 s (4.29 s on hns HIP08). The default is 268 ms.
/// - `retries(u8)`: how often to send again after that, up to 7. The default is 6. Soft-RoCE would
///   take 7 to mean for ever, so there 7 gives 6.
/// - `rnr_retries(Option<u8>)`: how often to send again when the peer has no receive posted: up to
///   6, or `None` for ever, which is the default.
/// - `rnr_delay(Duration)`: how long the *peer* is told to wait when this end has no receive
///   posted: 10 µs to 655 ms. The default is 0.64 ms.
///
/// So by default a sender waits for a slow receiver for as long as it takes, and gives up on a
/// silent one after about two seconds.
///
/// ```
/// use std::time::Duration;
///
/// let patient = rdma::Retries::builder().ack_timeout(Duration::from_secs(2)).build();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, TypedBuilder)]
#[non_exhaustive]
pub struct Retries {
    #[builder(default = Duration::from_millis(268))]
    pub(crate) ack_timeout: Duration,
    #[builder(default = MAX_FINITE_RETRIES)]
    pub(crate) retries: u8,
    #[builder(default = None)]
    pub(crate) rnr_retries: Option<u8>,
    #[builder(default = DEFAULT_RNR_DELAY)]
    pub(crate) rnr_delay: Duration,
}

impl Retries {
    /// Settings that mean on `device` what they say, since some drivers take others in silence.
    pub(crate) fn suited_to(mut self, device: &Device) -> Result<Self> {
        match device.info().driver() {
            // It never counts 7 down. A higher count is kept, so that it is refused.
            "rxe" if self.retries == MAX_FINITE_RETRIES + 1 => self.retries = MAX_FINITE_RETRIES,
            "hns" if device.attributes().hardware_version() == HIP08 => {
                let micros = self.ack_timeout.as_nanos().div_ceil(1000).try_into();
                let what = "on HIP08, an ACK timeout in microseconds";
                check_range(
                    what,
                    micros.unwrap_or(u64::MAX),
                    0,
                    HIP08_MAX_ACK_TIMEOUT_MICROS,
                )?;
            }
            _ => {}
        }
        Ok(self)
    }
}

pub(crate) const DEFAULT_RNR_DELAY: Duration = Duration::from_micros(640);
/// Code 20. Its driver ignores a higher one, which leaves no timeout at all.
const HIP08_MAX_ACK_TIMEOUT_MICROS: u64 = (4096 << 20) / 1000;
/// The highest retry count that ends on every device.
pub(crate) const MAX_FINITE_RETRIES: u8 = 6;

/// Which small payloads the device may leave in its rings for the CPU to copy while polling, which
/// saves it a trip across PCIe. Devices that cannot do so ignore this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InlineScatter {
    /// None. Needed to receive into [`DeviceMemory`](crate::DeviceMemory). hns has no such switch
    /// for RC.
    Off,
    /// Those of receives on a connection.
    #[default]
    Receives,
    /// Also the results of READs and atomics, which are then always signalled.
    ReceivesAndReads,
}

settings!(SendCaps {
    with_depth => depth: usize,
    with_segments => segments: usize,
    with_inline => inline: usize,
});
settings!(RecvCaps {
    with_depth => depth: usize,
    with_segments => segments: usize,
});
settings!(Retries {
    with_ack_timeout => ack_timeout: Duration,
    with_retries => retries: u8,
    with_rnr_retries => rnr_retries: Option<u8>,
    with_rnr_delay => rnr_delay: Duration,
});
