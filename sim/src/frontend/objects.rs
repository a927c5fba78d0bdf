//! The generic half of the create and modify commands, decoded and checked.

/// An Ethernet address.
pub(crate) type Mac = [u8; 6];

/// A queue pair's transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Rc,
    Uc,
    Ud,
    Srd,
}

/// A queue pair's state, with the kernel's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpState {
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    Sqd = 4,
    Sqe = 5,
    Error = 6,
}

/// Where packets go: from `MODIFY_QP`, `CREATE_AH` or a UD WQE's address vector.
///
/// Packets are routed by `gid` on RoCE and EFA, and by `lid` on InfiniBand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address {
    pub gid: [u8; 16],
    pub lid: u16,
    /// Whether packets carry a global route header. Ignored in a WQE on RoCE, where all do.
    pub global: bool,
    pub source_gid_index: u8,
    pub service_level: u8,
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub flow_label: u32,
}

/// An address handle to create.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AhInit {
    pub number: u32,
    pub pd: u32,
    pub address: Address,
    /// On RoCE, the resolved destination.
    pub mac: Mac,
}

/// A completion queue to create.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CqInit {
    pub number: u32,
    /// The command's `cqe`.
    pub entries: u32,
    /// The extended command's flags.
    pub flags: u32,
}

/// The sizes of a queue pair's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Caps {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

/// A queue pair to create. Other objects are named by their numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QpInit {
    pub number: u32,
    pub pd: u32,
    pub transport: Transport,
    pub send_cq: u32,
    pub recv_cq: u32,
    pub srq: Option<u32>,
    /// As the user sent them, also with a shared receive queue.
    pub caps: Caps,
    /// The core does nothing with this: [`SendWork::signalled`](super::SendWork) decides.
    pub signal_all: bool,
    /// The extended command's `create_flags`.
    pub flags: u32,
}

/// A shared receive queue to create.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SrqInit {
    pub number: u32,
    pub max_wr: u32,
    pub max_sge: u32,
}

/// A `MODIFY_QP` command. An attribute is `Some` if the mask names it.
///
/// The core has already refused a path MTU outside 1 to 5 and read depths above the
/// [`Limits`](super::Limits).
#[derive(Clone, Copy, Debug)]
pub(crate) struct QpChange {
    /// The state that the device is in, which may be an error state that it entered by itself.
    pub from: QpState,
    pub to: QpState,
    /// The raw attribute mask.
    pub mask: u32,
    pub access: Option<u32>,
    pub qkey: Option<u32>,
    pub address: Option<Address>,
    /// The kernel's code, from 1 (256 bytes) to 5 (4096).
    pub path_mtu: Option<u8>,
    pub destination_qp: Option<u32>,
    pub receive_psn: Option<u32>,
    pub send_psn: Option<u32>,
    pub timeout: Option<u8>,
    pub retry_count: Option<u8>,
    pub rnr_retry: Option<u8>,
    pub min_rnr_timer: Option<u8>,
    pub max_rd_atomic: Option<u8>,
    pub max_dest_rd_atomic: Option<u8>,
}
