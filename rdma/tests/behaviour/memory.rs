//! Registrations, leases and attachments.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::mpsc;

use rdma::rights::*;
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;
use crate::is;

pub fn memory_file(bytes: &[u8]) -> File {
    // SAFETY: the name is a C string, and the new descriptor is ours alone.
    let file =
        unsafe { File::from_raw_fd(libc::memfd_create(c"test".as_ptr(), libc::MFD_CLOEXEC)) };
    file.write_all_at(bytes, 0).unwrap();
    file
}

/// Sends its bytes away when it is dropped.
struct Witness(Vec<u8>, mpsc::Sender<Vec<u8>>);

// SAFETY: the vector's bytes stay where they are, and are next touched in `drop`.
unsafe impl raw::Memory for Witness {
    fn bytes(&mut self) -> NonNull<[u8]> {
        NonNull::from(&mut self.0[..])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.1.send(std::mem::take(&mut self.0)).unwrap();
    }
}

tests!(
    fn a_vec_is_received_into_and_given_back_with_no_copy(a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 2);
        let mut mine = vec![0xff; 200];
        mine.truncate(3);
        let address = mine.as_ptr();
        let mut buffer = b.pd.register(mine).unwrap();
        buffer.set_len(200).unwrap();
        assert_eq!(buffer[..], [vec![0xff; 3], vec![0; 197]].concat());
        receiver.post_recv(buffer, 1).unwrap();
        sender
            .post(SendRequest::new(
                a.pd.register(pattern(1, 150).into_boxed_slice()).unwrap(),
            ))
            .unwrap();
        let mine = b.success(1).into_buffer().unwrap().into_vec().unwrap();
        assert_eq!((mine.as_ptr(), mine), (address, pattern(1, 150)));
    }

    fn one_region_serves_two_devices(mut a: Host, mut b: Host) {
        let (mut first, mut second) = connect::<Rc>(&a, &b, 2);
        let both = a.pd.memory().also_in(&b.pd).relaxed_ordering();
        let mut buffer = both.buffer(100).unwrap();
        buffer.copy_from_slice(&pattern(1, 100));
        let target = both.buffer(200).unwrap().expose(WriteOnly).unwrap();
        first
            .post(WriteRequest::new(buffer, target.remote_in(&b.pd).unwrap()))
            .unwrap();
        let buffer = a.success(0).into_buffer().unwrap();
        second
            .post(WriteRequest::new(
                buffer,
                target.remote().slice(100, 100).unwrap(),
            ))
            .unwrap();
        b.success(0);
        assert_says(
            target
                .remote_in(&a.device.protection_domain().unwrap())
                .unwrap_err(),
            &["also_in"],
        );

        let stale = [target.remote_in(&b.pd).unwrap(), target.remote()];
        assert_eq!(target.revoke().unwrap()[..], pattern(1, 100).repeat(2));
        first.post(WriteRequest::new(b"x", stale[0])).unwrap();
        assert_eq!(a.failure(0).cause(), Cause::RemoteAccess);
        let (_first, mut second) = connect::<Rc>(&a, &b, 2);
        second.post(WriteRequest::new(b"x", stale[1])).unwrap();
        assert_eq!(b.failure(0).cause(), Cause::RemoteAccess);
    }

    fn an_iova_replaces_the_real_address(mut a: Host, b: Host) {
        crate::needs_iova([&a, &b])?;
        let (mut reader, _owner) = connect::<Rc>(&a, &b, 2);
        let file =
            b.pd.memory()
                .iova(0)
                .register(pattern(1, 9000))
                .unwrap()
                .share_with_peers()
                .unwrap();
        assert!(file.remote().unwrap().address() < 1 << 16);
        let pool =
            a.pd.memory()
                .iova(1 << 40)
                .pool_in(vec![0; 20_000], 9000)
                .unwrap();
        let (_first, second) = (pool.take(), pool.take().unwrap());
        reader
            .post(ReadRequest::new(second, file.remote().unwrap()))
            .unwrap();
        assert_eq!((a.bytes(0), pool.count()), (pattern(1, 9000), 2));
        let refused = a.pd.memory().iova(1).register(vec![1, 2]).unwrap_err();
        assert_says(&refused, &["multiple of the page size"]);
        assert_eq!(refused.into_inner(), [1, 2]);
    }

    fn an_attached_region_is_kept_until_its_requests_are_polled(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 8);
        let (source, target) = (
            a.filled(1, 8).expose(ReadOnly).unwrap(),
            b.buffer(8).expose(WriteOnly).unwrap(),
        );
        let attached = writer.attach(&source).unwrap();
        writer
            .post(WriteRequest::new(attached.all(), target.remote()).signaled(false))
            .unwrap();
        let (error, source) = source.revoke().unwrap_err().into_parts();
        assert_says(error, &["detach"]);
        let (error, attached) = writer.detach(attached).unwrap_err().into_parts();
        assert_says(error, &["outstanding", "flush"]);
        writer.flush();
        a.success(0);
        writer.detach(attached).unwrap();
        assert_eq!(source.revoke().unwrap()[..], contents(&target));
    }

    fn a_shared_buffer_becomes_writable_again_when_it_is_the_last(a: Host, _b: Host) {
        let shared = a.filled(1, 8).share();
        assert_says(shared.remote().unwrap_err(), &["share_with_peers"]);
        let refused = shared.clone().into_buffer().unwrap_err();
        assert_says(&refused, &["other clones"]);
        drop(refused);
        assert_eq!(shared.into_buffer().unwrap()[..], pattern(1, 8));
    }

    fn exposed_memory_checks_every_access(a: Host, _b: Host) {
        let memory = a.buffer(12).expose(ReadWrite).unwrap();
        assert_says(
            memory.copy_in(usize::MAX, b"x").unwrap_err(),
            &["do not fit"],
        );
        assert_says(
            memory.copy_out(5, &mut [0; 8]).unwrap_err(),
            &["8 bytes at offset 5"],
        );
        assert_says(memory.load_u64(4).unwrap_err(), &["multiple of 8"]);
        assert_says(memory.store_u64(8, 0).unwrap_err(), &["do not fit"]);
        assert_says(
            a.pd.pool(1, 8)
                .unwrap()
                .take()
                .unwrap()
                .expose(ReadWrite)
                .unwrap_err(),
            &["set_len"],
        );
    }

    fn a_secret_is_wiped_once_the_device_has_let_go_of_it(mut a: Host, _b: Host) {
        let (sender, dropped) = mpsc::channel();
        let secret =
            raw::register(&a.pd.memory().secret(), Witness(pattern(1, 64), sender)).unwrap();
        let mut qp = a.init::<Rc>(1);
        qp.post_recv(secret, 1).unwrap();
        drop(qp);
        assert!(dropped.try_recv().is_err());
        a.failure(1);
        assert_eq!(dropped.try_recv().unwrap(), [0; 64]);

        let pool = a.pd.memory().secret().pool(1, 8).unwrap();
        pool.take().unwrap().extend_from_slice(b"password").unwrap();
        let mut reused = pool.take().unwrap();
        reused.set_len(8).unwrap();
        assert_eq!(reused[..], [0; 8]);
    }

    fn one_exposed_region_serves_many_transfers_beside_raw_views(mut a: Host, mut b: Host) {
        let (mut peer, mut owner) = connect::<Rc>(&a, &b, 4);
        let region = b.buffer(400).expose(ReadWrite).unwrap();
        let (attached, remote) = (owner.attach(&region).unwrap(), region.remote());
        // SAFETY: nothing else uses these two parts while the slices live.
        let (kept, filled) = unsafe {
            let part = |offset| raw::view_range_mut(&region, offset, 100).unwrap();
            (part(0), part(100))
        };
        filled.copy_from_slice(&pattern(1, 100));
        owner
            .post_recv(attached.range(200, 100).unwrap(), 1)
            .unwrap();
        let part = |offset| remote.slice(offset, 100).unwrap();
        peer.post(WriteRequest::new(a.filled(3, 100), part(300)))
            .unwrap();
        peer.post(SendRequest::new(a.filled(2, 100))).unwrap();
        kept.copy_from_slice(&pattern(0, 100));
        b.success(1);
        a.sorted(2);
        peer.post(ReadRequest::new(a.buffer(100), part(100)))
            .unwrap();
        assert_eq!(a.bytes(0), pattern(1, 100));
        // SAFETY: every transfer has completed.
        let view = |offset| unsafe { raw::view_range(&region, offset, 100) };
        for index in 0..4 {
            assert_eq!(view(index * 100).unwrap(), pattern(index as u64, 100));
        }
        assert_says(view(301).unwrap_err(), &["100 bytes at offset 301"]);
    }

    fn a_mapped_file_is_written_by_a_peer(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 2);
        let file = memory_file(&[0; 100]);
        // SAFETY: nothing else changes the file.
        let mapped = unsafe { raw::register_file(&b.pd.memory(), &file, 0, 100) }
            .unwrap()
            .expose(WriteOnly)
            .unwrap();
        writer
            .post(WriteRequest::new(a.filled(1, 100), mapped.remote()))
            .unwrap();
        a.success(0);
        let mut bytes = [0; 100];
        file.read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(bytes[..], pattern(1, 100));
    }

    fn huge_pages_carry_messages(a: Host, mut b: Host) {
        let pages = HugePages::new(100_000).map_err(|error| error.to_string())?;
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 2);
        receiver
            .post_recv(b.pd.register(pages).unwrap(), 1)
            .unwrap();
        sender.post(SendRequest::new(a.filled(1, 90_000))).unwrap();
        assert!(b.bytes(1) == pattern(1, 90_000));
    }

    fn a_file_that_stands_for_a_dma_buf_can_shrink(mut a: Host, b: Host) {
        let file = memory_file(&pattern(1, 8192));
        let memory =
            b.pd.memory()
                .dma_buf(&file, 4096, 8, ReadWrite)
                .map_err(|error| error.to_string())?;
        file.set_len(0).unwrap();
        let (mut peer, _qp) = connect::<Rc>(&a, &b, 1);
        peer.post(ReadRequest::new(a.buffer(8), memory.remote()))
            .unwrap();
        assert_eq!(a.bytes(0).len(), 8);
    }

    /// The software NIC takes any file in place of a GPU's.
    fn a_dma_buf_is_a_source_a_sink_and_a_peers_target(mut a: Host, mut b: Host) {
        let file = memory_file(&pattern(1, 8192));
        let memory = match b.pd.memory().dma_buf(&file, 4100, 300, ReadWrite) {
            Err(error @ Error::Unsupported { .. }) if !is(&b, "mlx5") => {
                return Err(error.to_string());
            }
            Err(_) if !b.device.info().is_software() => {
                return Err("this test has no real dma-buf to offer".to_owned());
            }
            memory => memory.unwrap(),
        };
        let mut scattering = b.init::<Rc>(2);
        let attached = scattering.attach(&memory).unwrap();
        if let Err(refused) = scattering.post_recv(attached.all(), 9) {
            assert_says(refused, &["InlineScatter::Off"]);
        }
        let qp = b
            .builder::<Rc>(2)
            .inline_scatter(InlineScatter::Off)
            .create()
            .unwrap();
        let (mut peer, mut qp) = join(a.init(4), qp.init(&b.local).unwrap());
        let attached = qp.attach(&memory).unwrap();
        qp.post_recv(attached.range(0, 4).unwrap(), 1).unwrap();
        peer.post_recv(a.buffer(300), 3).unwrap();
        peer.post(WriteRequest::new(
            b"written",
            memory.remote().slice(4, 7).unwrap(),
        ))
        .unwrap();
        peer.post(SendRequest::new(b"sent")).unwrap();
        b.success(1);
        qp.post(SendRequest::new(attached.all())).unwrap();
        let echoed = a.sorted(3).pop().unwrap().into_buffer().unwrap();
        assert_eq!(
            echoed[..],
            [b"sentwritten", &pattern(1, 8192)[4111..4400]].concat()
        );
    }
);
