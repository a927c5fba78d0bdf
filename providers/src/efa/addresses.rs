//! Address handles. A WQE names its destination by one, and a CQE its sender.
//!
//! A protection domain has one for each peer, until its last queue pair and address vector are
//! gone. The device wants no second handle for a peer, fails a request whose handle is destroyed,
//! and serves READ and WRITE only to peers that it has a handle for. And a number that is never
//! reused cannot make a CQE name the wrong sender.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use rdma_sys::abi::efa::CreateAhResp;
use rdma_sys::{Errno, Object};
use zerocopy::IntoBytes;

use crate::Error;
use crate::driver::{Domain, Route};

type Gid = [u8; 16];
type Page<T> = Box<[OnceLock<T>; 1 << u8::BITS]>;

fn page<T>() -> Page<T> {
    Box::new(std::array::from_fn(|_| OnceLock::new()))
}

/// The GID of each of a protection domain's handles. Reading it takes no lock.
pub struct Senders(Page<Page<Gid>>);

impl Senders {
    pub fn gid_of(&self, handle: u16) -> Option<Gid> {
        let [high, low] = handle.to_be_bytes().map(usize::from);
        self.0[high].get()?[low].get().copied()
    }

    fn add(&self, handle: u16, gid: Gid) {
        let [high, low] = handle.to_be_bytes().map(usize::from);
        self.0[high].get_or_init(page)[low].get_or_init(|| gid);
    }
}

/// One protection domain's handles.
pub struct AddressBook {
    handles: Mutex<HashMap<Gid, (u16, Object)>>,
    pub senders: Arc<Senders>,
    domain: Arc<Object>,
    limit: u32,
}

impl AddressBook {
    pub fn handle_for(&self, route: &Route) -> Result<u16, Error> {
        let gid = route.global.ok_or(Errno::EINVAL)?.destination;
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((handle, _)) = handles.get(&gid) {
            return Ok(*handle);
        }
        let (verbs, mut response) = (
            self.domain.owner::<rdma_sys::Verbs>()?,
            CreateAhResp::default(),
        );
        let created = verbs.create_ah(&self.domain, &route.attributes(), response.as_mut_bytes());
        let object = created.map_err(|errno| match errno {
            Errno::ENOMEM => Error::Unsupported(format!(
                "all {} of the device's address handles are in use, {} of them by this protection \
                 domain (it keeps one for each peer device, until its queue pairs and destinations \
                 are all dropped)",
                self.limit,
                handles.len()
            )),
            Errno::EINVAL | Errno::ENETUNREACH => Error::Unreachable(format!(
                "the device refuses {} as an EFA address (the peer must be an EFA device on the \
                 same network)",
                Ipv6Addr::from(gid)
            )),
            other => other.into(),
        })?;
        object.keep(self.domain.clone());
        let handle = response.efa_address_handle;
        self.senders.add(handle, gid);
        handles.insert(gid, (handle, object));
        Ok(handle)
    }
}

/// By the protection domain's number, which the device reuses. That bounds the map.
pub struct AddressBooks {
    books: Mutex<HashMap<u32, Weak<AddressBook>>>,
    limit: u32,
}

impl AddressBooks {
    pub fn new(limit: u32) -> Self {
        let books = Mutex::default();
        Self { books, limit }
    }

    pub fn of(&self, domain: &Domain) -> Arc<AddressBook> {
        let mut books = self.books.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = books.entry(domain.number).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let book = Arc::new(AddressBook {
                handles: Mutex::default(),
                senders: Arc::new(Senders(page())),
                domain: domain.object.clone(),
                limit: self.limit,
            });
            *entry = Arc::downgrade(&book);
            book
        })
    }
}
