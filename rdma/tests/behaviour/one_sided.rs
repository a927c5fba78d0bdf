//! WRITE, READ and atomics.

use rdma::rights::*;
use rdma::transport::{CanWrite, Connected, Rc, Uc};
use rdma::*;

use crate::common::*;
use crate::needs;

fn writes_land<T: Connected + CanWrite>(a: &mut Host, b: &mut Host) {
    let (mut writer, mut owner) = connect::<T>(a, b, 8);
    let target = b.buffer(20_000).expose(WriteOnly).unwrap();
    let at = |offset| target.remote().slice(offset, 20_000 - offset).unwrap();
    owner.post_recv(b.filled(9, 16), 5).unwrap();
    writer
        .post(WriteRequest::new(b"inline", at(1)).token(1))
        .unwrap();
    writer
        .post(
            WriteRequest::new(Buffers::from([a.filled(1, 10), a.filled(2, 90)]), at(100)).token(2),
        )
        .unwrap();
    writer.post(WriteRequest::new((), at(0)).token(3)).unwrap();
    writer
        .post(
            WriteRequest::new(a.filled(3, 15_000), at(5000))
                .immediate(77)
                .token(4),
        )
        .unwrap();

    let mut untouched = b.success(5);
    assert!(matches!(
        untouched.outcome(),
        Ok(Outcome::WriteArrived {
            length: 15_000,
            immediate: 77,
            ..
        })
    ));
    assert_eq!(untouched.buffers().total_len(), 0);
    let mut expected = vec![0; 20_000];
    expected[1..7].copy_from_slice(b"inline");
    expected[100..200].copy_from_slice(&[pattern(1, 10), pattern(2, 90)].concat());
    expected[5000..].copy_from_slice(&pattern(3, 15_000));
    assert!(contents(&target) == expected);
    for token in 1..=4 {
        untouched = a.success(token);
        assert_eq!(untouched.outcome(), Ok(Outcome::Written));
    }
}

tests!(
    fn reliable_writes_land_where_they_are_aimed(mut a: Host, mut b: Host) {
        writes_land::<Rc>(&mut a, &mut b);
    }

    fn unreliable_writes_land_where_they_are_aimed(mut a: Host, mut b: Host) {
        needs::<Uc>(&a)?;
        writes_land::<Uc>(&mut a, &mut b);
    }

    fn reads_of_every_size_fetch_exactly_their_slice(mut a: Host, b: Host) {
        let file = b.filled(1, 100_000).share_with_peers().unwrap();
        for scatter in [InlineScatter::Off, InlineScatter::ReceivesAndReads] {
            let qp = a.builder::<Rc>(4).inline_scatter(scatter).create().unwrap();
            let (mut reader, _owner) = join(qp.init(&a.local).unwrap(), b.init(4));
            let inbox = a.buffer(100_000).expose(LocalOnly).unwrap();
            let attached = reader.attach(&inbox).unwrap();
            for size in [0, 1, 32, 33, 64, 65, 4096, 4097, 99_000] {
                let from = file.remote().unwrap().slice(size % 900, size).unwrap();
                let expected = &file[size % 900..][..size];
                reader
                    .post(
                        ReadRequest::new(a.buffer(size + 5), from)
                            .token(1)
                            .signaled(false),
                    )
                    .unwrap();
                reader
                    .post(
                        ReadRequest::new(Buffers::from([a.buffer(3), a.buffer(size + 1)]), from)
                            .token(2),
                    )
                    .unwrap();
                reader
                    .post(ReadRequest::new(attached.range(9, size + 1).unwrap(), from).token(3))
                    .unwrap();
                assert!(
                    a.bytes(1) == expected && a.bytes(2) == expected,
                    "{size} bytes differ"
                );
                assert_eq!(a.success(3).outcome(), Ok(Outcome::Read));
                assert!(&contents(&inbox)[9..][..size] == expected);
            }
        }
    }

    fn atomics_change_the_word_and_give_its_old_value(mut a: Host, b: Host) {
        for scatter in [InlineScatter::Off, InlineScatter::ReceivesAndReads] {
            let qp = a.builder::<Rc>(4).inline_scatter(scatter).create().unwrap();
            let (mut client, _owner) = join(qp.init(&a.local).unwrap(), b.init(4));
            let words = b.buffer(24).expose(ReadWriteAtomic).unwrap();
            let at = words.remote().slice(8, 8).unwrap();
            words.store_u64(8, 0x0102_0304_0506_0708).unwrap();
            client
                .post(AtomicRequest::fetch_add(a.buffer(8), at, u64::MAX).token(1))
                .unwrap();
            client
                .post(AtomicRequest::compare_swap(a.buffer(64), at, 5, 6).token(2))
                .unwrap();
            client
                .post(
                    AtomicRequest::compare_swap(a.buffer(8), at, 0x0102_0304_0506_0707, 42)
                        .token(3),
                )
                .unwrap();
            let results = [1, 2, 3]
                .map(|token| a.success(token))
                .map(|done| (done.outcome().unwrap(), done.previous_value().unwrap()));
            assert_eq!(results[0], (Outcome::FetchAdded, 0x0102_0304_0506_0708));
            assert_eq!(
                results[1..],
                [(Outcome::CompareSwapped, 0x0102_0304_0506_0707); 2]
            );
            assert_eq!(
                [0, 8, 16].map(|offset| words.load_u64(offset).unwrap()),
                [0, 42, 0]
            );
        }
    }

    fn a_fence_holds_a_send_back_until_the_read_that_fills_it_is_done(mut a: Host, mut b: Host) {
        let (mut relay, mut owner) = connect::<Rc>(&a, &b, 4);
        let file = b.filled(1, 50_000).share_with_peers().unwrap();
        let staging = a.buffer(50_000).expose(LocalOnly).unwrap();
        let staging = relay.attach(&staging).unwrap();
        owner.post_recv(b.buffer(50_000), 3).unwrap();
        let mut batch = relay.batch();
        batch
            .post(ReadRequest::new(staging.all(), file.remote().unwrap()).token(1))
            .unwrap();
        batch
            .post(SendRequest::new(staging.all()).fenced().token(2))
            .unwrap();
        batch.submit();
        assert!(b.bytes(3) == file[..]);
        a.success(1);
        a.success(2);
    }

    fn ends_that_differ_in_read_depth_use_the_smaller(mut a: Host, b: Host) {
        let create = |host: &Host, depth| {
            host.builder::<Rc>(32)
                .read_depth(depth)
                .create()
                .unwrap()
                .init(&host.local)
                .unwrap()
        };
        let (mut reader, owner) = join(create(&a, 16), create(&b, 3));
        assert_eq!(
            [
                reader.query().unwrap().read_depth(),
                owner.query().unwrap().read_depth()
            ],
            [2, 2]
        );
        let file = b.filled(1, 9000).share_with_peers().unwrap();
        let mut batch = reader.batch();
        (0..32).for_each(|token| {
            batch
                .post(ReadRequest::new(a.buffer(9000), file.remote().unwrap()).token(token))
                .unwrap()
        });
        batch.submit();
        (0..32).for_each(|token| assert!(a.bytes(token) == file[..]));
    }
);
