//! Doorbell registers, and who gets which.
//!
//! A BlueFlame copy writes a whole WQE to a register, which saves the device from fetching it.
//! Two copies must not interleave, so only a queue with a register of its own makes them. Once
//! those run out, queues share one and ring it with a single 8-byte store, which needs no lock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use rdma_sys::abi::mlx5::{self, mmap_command, uar_attribute, uar_method, uar_type};
use rdma_sys::{Mapping, Object, ObjectKind, Request, Verbs, page_size};
use zerocopy::IntoBytes;

use super::layout::{BLOCK, uar};
use crate::Error;

/// The static registers to ask for, and how many of them the kernel never gives out twice.
pub(super) const STATIC_REGISTERS: u32 = 16;
pub(super) const STATIC_EXCLUSIVE_REGISTERS: u32 = 4;
/// Where a context stops allocating: all users of a device draw on one small supply of UARs. With
/// the common page that makes nine UARs, as many as rdma-core takes.
const MAX_DYNAMIC_REGISTERS: usize = 16;

/// A mapped page of one or more UARs.
pub(super) struct Page {
    mapping: Mapping,
    /// The device's number for its first UAR, unless the page is static.
    pub id: Option<u32>,
    _object: Option<Object>,
}

impl Page {
    fn allocate(verbs: &Arc<Verbs>, kind: u64) -> Result<Arc<Self>, Error> {
        let (mut offset, mut length, mut id) = (0_u64, 0_u32, 0_u32);
        let request = Request::new(mlx5::object::UAR, uar_method::ALLOC)
            .constant(uar_attribute::ALLOC_TYPE, kind)
            .output(uar_attribute::ALLOC_MMAP_OFFSET, offset.as_mut_bytes())
            .output(uar_attribute::ALLOC_MMAP_LENGTH, length.as_mut_bytes())
            .output(uar_attribute::ALLOC_PAGE_ID, id.as_mut_bytes());
        let kind = ObjectKind::Driver {
            object: mlx5::object::UAR,
            destroy_method: uar_method::DESTROY,
            handle_attribute: uar_attribute::DESTROY_HANDLE,
        };
        // SAFETY: the method creates a UAR, and hands no memory to the device.
        let object = unsafe { verbs.create(request, uar_attribute::ALLOC_HANDLE, kind) }?;
        if length as usize != page_size() {
            return Err(Error::Unexpected(format!("a UAR page of {length} bytes")));
        }
        Ok(Arc::new(Self {
            mapping: verbs.map(offset, page_size())?,
            id: Some(id),
            _object: Some(object),
        }))
    }

    fn map_static(verbs: &Verbs, index: usize) -> Result<Arc<Self>, Error> {
        // This command gives write combining where there is any, and works where there is none.
        let pages = mmap_command::REGULAR_PAGE << uar::COMMAND_SHIFT | index as u64;
        Ok(Arc::new(Self {
            mapping: verbs.map(pages * page_size() as u64, page_size())?,
            id: None,
            _object: None,
        }))
    }

    pub fn register(&self, offset: usize) -> *mut u8 {
        assert!(offset < self.mapping.len());
        self.mapping.as_ptr().as_ptr().wrapping_add(offset)
    }
}

/// A send register. Its queue pair's kernel object and its ring each keep a clone.
pub(super) struct Doorbell {
    page: Arc<Page>,
    /// The device's number for its UAR, unless the page is static.
    pub uar: Option<u32>,
    /// The size of the two halves that doorbells alternate between; 0 without BlueFlame.
    pub half: usize,
    /// The offset of the half to write next, which one owner leaves for the next.
    next: AtomicUsize,
}

impl Doorbell {
    pub fn next(&self) -> *mut u8 {
        self.page.register(self.next.load(Relaxed))
    }

    pub fn resume_at(&self, register: *mut u8) {
        let offset = register.addr() - self.page.register(0).addr();
        self.next.store(offset, Relaxed);
    }
}

/// How the send registers lie in a page.
#[derive(Clone, Copy)]
struct Geometry {
    uars: usize,
    /// 0 if the machine cannot combine writes.
    register_bytes: usize,
}

impl Geometry {
    fn of(device: &mlx5::AllocUcontextResp) -> Result<Self, Error> {
        let uars = device.num_uars_per_page.max(1) as usize;
        let register_bytes = device.bf_reg_size as usize;
        let room = (uar::BYTES - uar::SEND_REGISTERS) / uar::USABLE_REGISTERS;
        let fits = register_bytes.is_power_of_two() && (2 * BLOCK..=room).contains(&register_bytes);
        if uars * uar::BYTES > page_size() || !(fits || register_bytes == 0) {
            return Err(Error::Unexpected(format!(
                "{uars} UARs to a page, with registers of {register_bytes} bytes"
            )));
        }
        Ok(Self {
            uars,
            register_bytes,
        })
    }

    fn registers(self) -> usize {
        self.uars * uar::USABLE_REGISTERS
    }

    fn doorbell(self, page: &Arc<Page>, index: usize, exclusive: bool) -> Arc<Doorbell> {
        let (region, register) = (index / uar::USABLE_REGISTERS, index % uar::USABLE_REGISTERS);
        let offset = region * uar::BYTES + uar::SEND_REGISTERS + register * self.register_bytes;
        Arc::new(Doorbell {
            page: page.clone(),
            uar: page.id.map(|first| first + region as u32),
            half: if exclusive {
                self.register_bytes / 2
            } else {
                0
            },
            next: AtomicUsize::new(offset),
        })
    }
}

/// A context's registers.
pub(super) struct Doorbells {
    geometry: Geometry,
    /// Arms every completion queue, and with dynamic UARs holds the shared send register.
    pub common: Arc<Page>,
    supply: Supply,
}

enum Supply {
    /// We allocate pages as queues need them, and tell the kernel which one a queue uses.
    Dynamic {
        exclusive: Mutex<Vec<Arc<Doorbell>>>,
        shared: Arc<Doorbell>,
    },
    /// The kernel allocated the pages with the context, and tells us which register a queue uses.
    Static(Vec<Arc<Doorbell>>),
}

impl Doorbells {
    pub fn new(verbs: &Arc<Verbs>, device: &mlx5::AllocUcontextResp) -> Result<Self, Error> {
        let geometry = Geometry::of(device)?;
        let total = device.tot_bfregs as usize;
        if total == 0 {
            let common = Page::allocate(verbs, uar_type::NC)?;
            return Ok(Self {
                geometry,
                supply: Supply::Dynamic {
                    exclusive: Mutex::default(),
                    shared: geometry.doorbell(&common, 0, false),
                },
                common,
            });
        }
        let per_page = geometry.registers();
        let pages = (0..total.div_ceil(per_page))
            .map(|index| Page::map_static(verbs, index))
            .collect::<Result<Vec<_>, _>>()?;
        let last_shared = total.saturating_sub(STATIC_EXCLUSIVE_REGISTERS as usize + 1);
        let doorbell = |index: usize| {
            geometry.doorbell(
                &pages[index / per_page],
                index % per_page,
                index > last_shared,
            )
        };
        Ok(Self {
            geometry,
            common: pages[0].clone(),
            supply: Supply::Static((0..total).map(doorbell).collect()),
        })
    }

    /// The register for a new queue pair, unless the kernel is the one to choose.
    pub fn choose(&self, verbs: &Arc<Verbs>) -> Option<Arc<Doorbell>> {
        let Supply::Dynamic { exclusive, shared } = &self.supply else {
            return None;
        };
        let mut exclusive = exclusive.lock().unwrap_or_else(PoisonError::into_inner);
        let own = self.unused(verbs, &mut exclusive);
        Some(own.unwrap_or_else(|| shared.clone()))
    }

    fn unused(&self, verbs: &Arc<Verbs>, all: &mut Vec<Arc<Doorbell>>) -> Option<Arc<Doorbell>> {
        let is_unused = |doorbell: &mut Arc<Doorbell>| Arc::get_mut(doorbell).is_some();
        let index = all.iter_mut().position(is_unused).unwrap_or(all.len());
        if index == all.len() && index < MAX_DYNAMIC_REGISTERS && self.geometry.register_bytes > 0 {
            // A device that has run out of UARs still works through the shared register.
            let page = Page::allocate(verbs, uar_type::BF).ok()?;
            let registers = 0..self.geometry.registers();
            all.extend(registers.map(|index| self.geometry.doorbell(&page, index, true)));
        }
        all.get(index).cloned()
    }

    /// The static register that the kernel chose for a queue pair.
    pub fn assigned(&self, index: u32) -> Result<Arc<Doorbell>, Error> {
        let (region, register) = (
            index as usize / uar::REGISTERS,
            index as usize % uar::REGISTERS,
        );
        let found = match &self.supply {
            Supply::Static(all) if register < uar::USABLE_REGISTERS => {
                all.get(region * uar::USABLE_REGISTERS + register)
            }
            _ => None,
        };
        let unknown = || Error::Unexpected(format!("doorbell register {index}"));
        found.cloned().ok_or_else(unknown)
    }
}

#[cfg(test)]
impl Doorbell {
    /// The first register of a page of plain memory.
    pub fn in_memory(register_bytes: usize, exclusive: bool) -> Arc<Self> {
        let page = Arc::new(Page {
            mapping: rdma_sys::Pages::new(uar::BYTES).unwrap().into(),
            id: None,
            _object: None,
        });
        Geometry {
            uars: 1,
            register_bytes,
        }
        .doorbell(&page, 0, exclusive)
    }
}
