//! What registered memory costs the process, and what happens when there is too little.
#![allow(unsafe_code)]

use std::process::Command;

use crate::common::*;

/// Set in a child that runs one test with little address space.
const LIMITED: &str = "RDMA_TEST_LIMITED";

/// How many of the process's mappings hold one of `addresses`.
fn mappings_holding(addresses: &[usize]) -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let holds_one = |line: &&str| {
        let mut fields = line.split(['-', ' ']);
        let mut next = || usize::from_str_radix(fields.next().unwrap(), 16).unwrap();
        let range = next()..next();
        addresses.iter().any(|address| range.contains(address))
    };
    maps.lines().filter(holds_one).count()
}

/// The node that the kernel has been told to take these bytes' pages from.
fn preferred_node(bytes: &[u8]) -> Option<u32> {
    const OF_ADDRESS: usize = 2;
    let (mut policy, mut nodes) = (0_i32, [0_u64; 16]);
    // SAFETY: the kernel writes one integer, and at most 1,024 bits.
    let result = unsafe {
        let (policy, nodes) = (&raw mut policy, nodes.as_mut_ptr());
        libc::syscall(
            libc::SYS_get_mempolicy,
            policy,
            nodes,
            1024_usize,
            bytes.as_ptr(),
            OF_ADDRESS,
        )
    };
    assert_eq!(result, 0);
    (policy == libc::MPOL_PREFERRED).then(|| nodes[0].trailing_zeros())
}

fn ask_for_too_much(host: &Host) {
    let limit = libc::rlimit {
        rlim_cur: 2 << 30,
        rlim_max: 2 << 30,
    };
    // SAFETY: the pointer is to a live `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    let says = ["out of memory", "ulimit -v"];
    for (count, capacity) in [(20_000_000, 1), (1 << 40, 1), (1, 3 << 30)] {
        assert_says(host.pd.pool(count, capacity).unwrap_err(), &says);
    }
    assert_says(host.pd.buffer(3 << 30).unwrap_err(), &says);
    let refused = host.pd.memory().pool_in(vec![0; 64 << 20], 1).unwrap_err();
    assert_says(&refused, &says);
    assert_eq!(refused.into_inner().len(), 64 << 20);

    // This buffer must be copied to become a `Vec`, and there is no room for the copy.
    let buffer = host.buffer(80 << 20);
    let reserve = || {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(30 << 20).ok().map(|()| block)
    };
    let mut hoard: Vec<_> = std::iter::from_fn(reserve).collect();
    hoard.pop();
    let refused = buffer.into_vec().unwrap_err();
    drop(hoard);
    assert_says(&refused, &says);
    assert_eq!(refused.into_inner().len(), 80 << 20);
}

tests!(
    fn dropping_every_second_buffer_does_not_split_mappings(a: Host, _b: Host) {
        let buffers: Vec<_> = (0..400).map(|_| a.buffer(4096)).collect();
        let kept: Vec<_> = buffers.into_iter().step_by(2).collect();
        let addresses: Vec<_> = kept.iter().map(|buffer| buffer.as_ptr().addr()).collect();
        let mappings = mappings_holding(&addresses);
        assert!((1..=40).contains(&mappings), "{mappings} mappings");
    }

    fn a_pool_is_placed_on_a_numa_node(a: Host, _b: Host) {
        let pool = match a.pd.memory().numa_node(0).pool(4, 64) {
            Err(error @ rdma::Error::Unsupported { .. }) => return Err(error.to_string()),
            pool => pool.unwrap(),
        };
        assert_eq!(preferred_node(&pool.take().unwrap()), Some(0));
        assert_eq!(preferred_node(&a.buffer(4096)), None);
        let near = a.pd.memory().near_device();
        let node = a.device.info().numa_node();
        assert_eq!(preferred_node(&near.buffer(4096).unwrap()), node);

        for node in [1000, u32::MAX] {
            let refusal = a.pd.memory().numa_node(node).pool(4, 64).unwrap_err();
            assert_says(refusal, &[&format!("no node {node}")]);
        }
        let refused = near.register(vec![7]).unwrap_err();
        assert_says(&refused, &["only `buffer` and `pool`"]);
        assert_eq!(refused.into_inner(), [7]);
    }

    fn running_out_of_memory_is_an_error(a: Host, _b: Host) {
        if std::env::var_os(LIMITED).is_some() {
            ask_for_too_much(&a);
            return Ok(());
        }
        if cfg!(qemu_user) {
            return Err("qemu-user ignores limits on the address space".to_owned());
        }
        let info = a.device.info();
        let name = match info.is_software() {
            true => format!("sim:{},memlock=unlimited", info.driver()),
            false if info.uses_libibverbs() => format!("verbs:{}", info.name()),
            false => info.name().to_owned(),
        };
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["running_out_of_memory", "--test-threads=1"])
            .envs([(LIMITED, "1"), ("RDMA_TEST_DEVICE", &name)])
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&child.stdout);
        assert!(report.contains("ok. 1 passed"), "{child:?}");
    }
);
