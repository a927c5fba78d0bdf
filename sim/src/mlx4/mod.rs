//! ConnectX-3 Pro, and Linux's mlx4 driver.
//!
//! | Option | Values | Default |
//! |---|---|---|
//! | `abi` | 3, 4 | 4 |
//! | `cqe-size` | 32, 64, 128, 256; only 32 with ABI 3 | 64 |
//! | `blueflame` | `on`, `off`, or `unmappable` for one that is announced and then refused | `on` |

mod context;
mod cq;
mod recv;
mod send;
mod wqe;

use rdma_providers::mlx4::geometry::headroom;
use rdma_providers::mlx4::layout::CHUNK;
use rdma_sys::abi::driver_id;
use rdma_sys::abi::mlx4::{AllocUcontextResp, AllocUcontextRespV3, dev_cap, version};

use self::context::Mlx4Context;
use crate::Error;
use crate::frontend::{
    Call, Context, Errno, Family, FrontEnd, Limits, Link, Model, Options, Quirks,
};

pub(crate) const FAMILY: Family = Family {
    name: "mlx4",
    variants: &[
        "sim:mlx4",
        "sim:mlx4,abi=3,link=ib",
        "sim:mlx4,cqe-size=32,blueflame=unmappable",
        "sim:mlx4,cqe-size=128,blueflame=off",
        "sim:mlx4,cqe-size=256,link=ib",
    ],
    link: None,
    build,
};

const QUEUE_PAIRS: u32 = 1 << 17;
const MAX_WQES: u32 = 1 << 14;
const MAX_RECEIVES: u32 = MAX_WQES - headroom(CHUNK);
const MAX_SEGMENTS: u32 = 32;
const MAX_READ_SEGMENTS: u32 = 30;
const MAX_CQES: u32 = (1 << 22) - 1;
const SMALL_CQE_BYTES: usize = 32;
const BLUEFLAME_BYTES: usize = 512;
const BLUEFLAME_REGISTERS: u16 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum BlueFlame {
    On,
    Off,
    Unmappable,
}

#[derive(Clone, Copy)]
struct Mlx4 {
    abi: u32,
    cqe_stride: usize,
    blueflame: BlueFlame,
    link: Link,
}

fn build(options: &mut Options, link: Link) -> Result<Box<dyn FrontEnd>, Error> {
    use BlueFlame::*;
    let abi = options.choice("abi", &[("3", 3), ("4", 4)])?;
    let strides = [("32", 32), ("64", 64), ("128", 128), ("256", 256)];
    let stride = options.choice("cqe-size", &strides)?;
    let kinds = [("on", On), ("off", Off), ("unmappable", Unmappable)];
    let blueflame = options.choice("blueflame", &kinds)?.unwrap_or(On);

    let abi = abi.unwrap_or(version::ABI_VERSION);
    let cqe_stride = match (abi, stride) {
        (version::ABI_VERSION, _) => stride.unwrap_or(64),
        (_, None | Some(SMALL_CQE_BYTES)) => SMALL_CQE_BYTES,
        (_, Some(stride)) => {
            let expected = "32, the only size that ABI 3 has";
            return Err(Options::refuse("cqe-size", &stride.to_string(), expected));
        }
    };
    Ok(Box::new(Mlx4 {
        abi,
        cqe_stride,
        blueflame,
        link,
    }))
}

impl FrontEnd for Mlx4 {
    fn model(&self) -> Model {
        const FIRST_QUEUE_PAIR: u32 = 0x200;
        Model {
            driver_id: driver_id::MLX4,
            abi_version: self.abi,
            pci_vendor: 0x15b3,
            pci_device: 0x1007,
            hardware_version: 0,
            firmware_version: 2 << 32 | 42 << 16 | 5000,
            dma_buf: false,
            qp_numbers: FIRST_QUEUE_PAIR..QUEUE_PAIRS,
            null_key: None,
            quirks: Quirks {
                datagrams_are_roce_v1: true,
                ..Quirks::default()
            },
            srd: None,
            limits: Limits {
                max_qp: QUEUE_PAIRS - FIRST_QUEUE_PAIR,
                max_qp_wr: MAX_RECEIVES,
                max_sge: MAX_SEGMENTS,
                max_sge_rd: MAX_READ_SEGMENTS,
                max_cqe: MAX_CQES,
                max_srq_wr: MAX_WQES - 1,
                max_srq_sge: MAX_SEGMENTS - 1,
                max_qp_init_rd_atom: 128,
                gid_table_length: 128,
                ..Limits::default()
            },
        }
    }

    fn open(&mut self, call: &mut Call<'_>) -> Result<Box<dyn Context>, Errno> {
        let (bf_reg_size, bf_regs_per_page) = match self.blueflame {
            BlueFlame::Off => (0, 0),
            _ => (BLUEFLAME_BYTES as u16, BLUEFLAME_REGISTERS),
        };
        if self.abi == version::ABI_VERSION {
            let is_large = self.cqe_stride > SMALL_CQE_BYTES;
            let response = AllocUcontextResp {
                dev_caps: if is_large { dev_cap::LARGE_CQE } else { 0 },
                qp_tab_size: QUEUE_PAIRS,
                bf_reg_size,
                bf_regs_per_page,
                cqe_size: self.cqe_stride as u32,
            };
            respond(call, &response)?;
        } else {
            let response = AllocUcontextRespV3 {
                qp_tab_size: QUEUE_PAIRS,
                bf_reg_size,
                bf_regs_per_page,
            };
            respond(call, &response)?;
        }
        Ok(Box::new(Mlx4Context::new(*self)))
    }
}

/// The driver reads its whole request without asking how much was sent, so less is a fault.
fn request<T: zerocopy::FromBytes>(call: &Call<'_>) -> Result<T, Errno> {
    let read = T::read_from_prefix(call.input());
    read.map(|(request, _)| request).map_err(|_| Errno::EFAULT)
}

/// The driver writes its whole response without asking how much room there is.
fn respond<T>(call: &mut Call<'_>, response: &T) -> Result<(), Errno>
where
    T: zerocopy::IntoBytes + zerocopy::Immutable,
{
    if call.output_length() < size_of::<T>() {
        return Err(Errno::EFAULT);
    }
    call.respond(response);
    Ok(())
}
