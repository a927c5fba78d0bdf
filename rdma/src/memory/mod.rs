//! Registered memory, and who may touch it when.

mod attached;
mod buffer;
mod buffers;
mod claim;
mod device;
pub(crate) mod domain;
mod exposed;
mod file;
mod free_list;
mod header;
mod iova;
mod keys;
mod lease;
mod pool;
pub mod raw;
mod read_only;
mod region;
mod registrar;
mod remote;
mod shared;
mod storage;
#[cfg(feature = "tokio")]
mod waiters;

pub use attached::{Attachable, Attached, AttachedRange, Writable};
pub(crate) use attached::{Attachment, Piece, Uses};
pub use buffer::Buffer;
pub use buffers::{Buffers, BuffersIntoIter};
pub(crate) use claim::Claim;
pub use device::DeviceMemory;
pub use exposed::Exposed;
pub use pool::Pool;
pub use read_only::{ReadOnlyMemory, ReadOnlySource};
pub use registrar::Registrar;
pub use remote::RemoteSlice;
pub use shared::SharedBuffer;
pub use storage::{HugePages, Owner};
