//! Recording stores to doorbell pages, in order and with their widths.
//!
//! The driver gets a read-only stand-in for each page. A store to it faults; the handler allows
//! the store and single-steps it, then passes what was written to the device's page.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::{mem, ptr, slice};

use rdma_sys::{Errno, Mapping, Pages, page_size};

use super::record;

/// No instruction stores more.
const WIDEST_STORE: usize = 64;
pub const DIRECT_WQE_BYTES: usize = 64;
/// What the stand-in holds before a store, so that the store's width shows.
const UNTOUCHED: [u8; 4] = [0xa7, 0x5c, 0xe3, 0x19];

/// One store of 4 or 8 bytes. A wider one counts as ascending stores of 8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Store {
    /// The offset at which the page was mapped.
    pub page: u64,
    pub offset: usize,
    pub width: usize,
    pub bytes: [u8; 8],
}

impl std::fmt::Debug for Store {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let bytes = &self.bytes[..self.width];
        write!(
            formatter,
            "{:#x}+{:#x} {bytes:02x?}",
            self.page, self.offset
        )
    }
}

struct Page {
    offset: u64,
    device: Mapping,
}

/// By the address of their stand-ins.
static PAGES: Mutex<BTreeMap<usize, Page>> = Mutex::new(BTreeMap::new());
/// Where the store that is being stepped goes.
static STEPPING: Mutex<usize> = Mutex::new(0);

struct StandIn(Pages);

impl Drop for StandIn {
    fn drop(&mut self) {
        let start = self.0.address() as usize;
        PAGES.lock().unwrap().remove(&start);
        // The pages will be used again.
        protect(start, self.0.len(), libc::PROT_READ | libc::PROT_WRITE);
    }
}

/// A stand-in for `device`, which was mapped at `offset`.
pub(super) fn stand_in(offset: u64, device: Mapping) -> Result<Mapping, Errno> {
    let pages = Pages::new(device.len())?;
    let (start, length) = (pages.as_ptr(), device.len());
    protect(start.addr().get(), length, libc::PROT_READ);
    let page = Page { offset, device };
    PAGES.lock().unwrap().insert(start.addr().get(), page);
    // SAFETY: the owner keeps the pages, and the handlers complete every store to them.
    Ok(unsafe { Mapping::new(start, length, StandIn(pages)) })
}

/// Installs the handlers.
pub fn catch_stores() {
    type Handler = extern "C" fn(c_int, &libc::siginfo_t, &mut libc::ucontext_t);
    for (signal, handler) in [(libc::SIGSEGV, before as Handler), (libc::SIGTRAP, after)] {
        // SAFETY: the handlers run only at a driver's doorbell store, which is never inside the
        // allocator or under a lock of this library.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" {
    fn theirs_overran();
}

/// Only hns's direct-WQE mappings are longer than a page.
fn is_past_direct_wqe(address: usize) -> bool {
    let pages = PAGES.lock().unwrap();
    let page = pages.get(&address.wrapping_sub(DIRECT_WQE_BYTES));
    page.is_some_and(|page| page.device.len() > page_size())
}

extern "C" fn before(signal: c_int, fault: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: a fault has an address.
    let address = unsafe { fault.si_addr() }.addr();
    if is_past_direct_wqe(address) {
        // SAFETY: it may jump out of this handler, which holds nothing yet.
        unsafe { theirs_overran() };
    }
    let found = with_page(address, |start, page, window| {
        protect(start, page.device.len(), libc::PROT_READ | libc::PROT_WRITE);
        window.fill(UNTOUCHED);
    });
    if !found {
        // SAFETY: this is a real crash, which the instruction now repeats.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        return;
    }
    record(|recorder| {
        if recorder.effects.stores.is_empty() {
            recorder.effects.early = recorder.memory.changes();
        }
    });
    *STEPPING.lock().unwrap() = address;
    toggle_single_step(context);
}

extern "C" fn after(_: c_int, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    toggle_single_step(context);
    let address = *STEPPING.lock().unwrap();
    with_page(address, |start, page, window| {
        let last = window.iter().rposition(|word| *word != UNTOUCHED);
        let written = window[..=last.unwrap_or(0)].as_flattened();
        for (offset, part) in (address - start..).step_by(8).zip(written.chunks(8)) {
            let mut store = Store {
                page: page.offset,
                offset,
                width: part.len(),
                bytes: [0; 8],
            };
            store.bytes[..part.len()].copy_from_slice(part);
            record(|recorder| recorder.effects.stores.push(store));
            // SAFETY: the device's page is as long as its stand-in.
            unsafe {
                page.device
                    .as_ptr()
                    .as_ptr()
                    .add(offset)
                    .copy_from(part.as_ptr(), part.len())
            };
        }
        protect(start, page.device.len(), libc::PROT_READ);
    });
}

/// Calls `action` with the stand-in that holds `address`, and the words that a store could reach.
fn with_page(address: usize, action: impl FnOnce(usize, &Page, &mut [[u8; 4]])) -> bool {
    let pages = PAGES.lock().unwrap();
    let below = pages.range(..=address).next_back();
    let Some((&start, page)) = below.filter(|(start, page)| address - *start < page.device.len())
    else {
        return false;
    };
    let words = WIDEST_STORE.min(start + page.device.len() - address) / UNTOUCHED.len();
    // SAFETY: the words are in the stand-in, and its driver is stopped.
    let window = unsafe { slice::from_raw_parts_mut(address as *mut _, words) };
    action(start, page, window);
    true
}

fn protect(start: usize, length: usize, protection: c_int) {
    // SAFETY: the range is a stand-in, which nothing else uses.
    let result = unsafe { libc::mprotect(start as *mut c_void, length, protection) };
    assert_eq!(result, 0);
}

#[cfg(target_arch = "x86_64")]
fn toggle_single_step(context: &mut libc::ucontext_t) {
    const TRAP_FLAG: i64 = 1 << 8;
    context.uc_mcontext.gregs[libc::REG_EFL as usize] ^= TRAP_FLAG;
}

#[cfg(not(target_arch = "x86_64"))]
fn toggle_single_step(_: &mut libc::ucontext_t) {
    panic!("only x86-64 lets a program single-step itself, so run the comparison there");
}
