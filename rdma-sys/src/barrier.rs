//! Memory barriers between the CPU and a device, named for their purpose.
//!
//! Rust's fences do not serve: on aarch64 they cover only the inner-shareable domain, which a
//! device is outside of, and on x86-64 they do not drain write-combining buffers.
#![allow(unsafe_code)]

macro_rules! barriers {
    ($($(#[$doc:meta])* $name:ident: $x86_64:literal, $aarch64:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            // SAFETY: a barrier changes no register and no memory. Without `nomem`, even an empty
            // one stops the compiler from moving accesses across it.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!($x86_64, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!($aarch64, options(nostack, preserves_flags));
            }
        }
    )*};
}

barriers! {
    /// Makes earlier stores, such as a WQE, visible to the device before a later store to a
    /// doorbell record, an owner bit or an uncached register. Else it could fetch a stale WQE.
    before_doorbell_record: "", "dmb oshst";

    /// Keeps loads of a CQE and its data after the load that showed that software owns it. Else
    /// they could see the previous lap's bytes.
    ///
    /// rdma-core uses `lfence` on x86-64, which is not needed: rings and buffers are write-back
    /// memory, DMA to it is cache-coherent, and loads from it are never seen out of order (Intel SDM
    /// volume 3A, "Memory Ordering"; AMD APM volume 2, section 7.2). Linux's `dma_rmb` is likewise
    /// only a compiler barrier there, and its mlx4 Ethernet driver reads these same CQEs with it
    /// (`mlx4_en_process_rx_cq`).
    #[cfg(not(feature = "lfence"))]
    after_owner_bit: "", "dmb oshld";

    /// The same, as strong as rdma-core has it.
    #[cfg(feature = "lfence")]
    after_owner_bit: "lfence", "dmb oshld";

    /// Finishes loads of a CQE before the store that lets the device overwrite it.
    before_consumer_index: "", "dmb oshld";

    /// Makes earlier stores visible before any store to write-combined memory, which is
    /// otherwise free to overtake them.
    before_write_combined: "sfence", "dsb st";

    /// Pushes write-combined stores out to the device. Else they could linger in the CPU, or be
    /// overtaken by a later doorbell.
    after_write_combined: "sfence", "dsb st";
}
