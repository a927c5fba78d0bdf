//! HiSilicon's RoCE engines, HIP08 and HIP09.
#![allow(unsafe_code)]

pub mod layout;

mod address;
mod context;
mod cq;
mod cqe;
mod extension;
mod learnt;
mod qp;
mod recv;
mod ring;
mod send;
mod srq;
mod wqe;

pub(crate) use self::context::open;
pub use self::cq::CompletionQueue;
pub use self::recv::RecvQueue;
pub use self::send::SendQueue;
pub use self::srq::SharedQueue;
