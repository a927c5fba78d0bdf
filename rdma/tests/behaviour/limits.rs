//! Requests and queues that are refused, each for a reason of its own.

use rdma::rights::*;
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;

tests!(
    fn inline_data_segments_and_a_full_queue_are_three_errors(a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 2);
        let long = vec![0; qp.max_inline() + 1];
        assert!(matches!(
            qp.post(SendRequest::new(&long[..])).unwrap_err().kind(),
            PostErrorKind::InlineTooLong { .. }
        ));
        for count in [5, 40] {
            let list = || (0..count).map(|_| a.buffer(1)).collect::<Buffers>();
            for refused in [
                qp.post(SendRequest::new(list())).unwrap_err(),
                qp.post_recv(list(), 0).unwrap_err(),
            ] {
                assert_says(&refused, &[&format!("{count} segments"), "limit is 4"]);
                assert_eq!(refused.into_buffers().len(), count);
            }
        }
        (0..2).for_each(|_| qp.post(SendRequest::new(())).unwrap());
        let refused = qp
            .post(SendRequest::new(a.filled(1, 9)).token(7))
            .unwrap_err();
        assert!(matches!(
            refused.kind(),
            PostErrorKind::QueueFull { depth: 2, .. }
        ));
        assert_eq!(
            (refused.token(), refused.into_buffer().unwrap().to_vec()),
            (7, pattern(1, 9))
        );
    }

    fn a_message_above_the_ports_maximum_is_refused(a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 2);
        let page = qp.attach(&a.buffer(1 << 20).share()).unwrap();
        let ranges = vec![page.all(); qp.max_message() / (1 << 20) + 1];
        let refused = qp.post(SendRequest::new(&ranges[..])).unwrap_err();
        assert!(
            matches!(refused.kind(), PostErrorKind::MessageTooLong { limit, .. } if limit == qp.max_message())
        );
    }

    fn one_sided_requests_that_cannot_fit_are_refused_before_the_peer_sees_them(a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 2);
        let remote = b.buffer(16).expose(ReadWriteAtomic).unwrap().remote();
        let kind = |result: Result<(), PostError>| result.unwrap_err().kind();
        assert!(matches!(
            kind(qp.post(WriteRequest::new(a.buffer(17), remote))),
            PostErrorKind::RemoteTooShort { .. }
        ));
        assert!(matches!(
            kind(qp.post(WriteRequest::new(&[0; 17], remote))),
            PostErrorKind::RemoteTooShort { .. }
        ));
        assert!(matches!(
            kind(qp.post(ReadRequest::new(a.buffer(15), remote))),
            PostErrorKind::LocalTooShort { .. }
        ));
        assert!(matches!(
            kind(qp.post(AtomicRequest::fetch_add(a.buffer(7), remote, 1))),
            PostErrorKind::LocalTooShort { .. }
        ));
        for (offset, length) in [(4, 8), (8, 4)] {
            let request =
                AtomicRequest::fetch_add(a.buffer(8), remote.slice(offset, length).unwrap(), 1);
            assert!(matches!(
                kind(qp.post(request)),
                PostErrorKind::BadAtomicTarget { .. }
            ));
        }
        assert_eq!((qp.send_room(), qp.failure()), (2, None));
    }

    fn memory_of_another_domain_or_queue_pair_is_refused(a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 2);
        assert_eq!(
            qp.post(SendRequest::new(b.buffer(8))).unwrap_err().kind(),
            PostErrorKind::ForeignMemory
        );
        assert_eq!(
            qp.post_recv(b.buffer(8), 0).unwrap_err().kind(),
            PostErrorKind::ForeignMemory
        );
        assert_says(qp.attach(&b.buffer(8).share()).unwrap_err(), &["also_in"]);
        let elsewhere = a.init::<Rc>(1).attach(&a.buffer(8).share()).unwrap();
        assert_eq!(
            qp.post(SendRequest::new(elsewhere.all()))
                .unwrap_err()
                .kind(),
            PostErrorKind::NotAttached
        );
        assert_says(qp.detach(elsewhere).unwrap_err(), &["another queue pair"]);
    }

    fn more_queue_pairs_than_a_completion_queue_holds_are_refused(mut a: Host, _b: Host) {
        a.cq = a.device.completion_queue(100).unwrap();
        let builder = a.builder::<Rc>(16);
        let mut created: Vec<_> = (0..a.cq.capacity() / 32)
            .map(|_| builder.create().unwrap())
            .collect();
        assert_says(
            builder.create().unwrap_err(),
            &["room for 32", "overcommit"],
        );
        created.pop();
        created.push(builder.create().unwrap());
        builder.overcommit().create().unwrap();
    }

    fn sizes_out_of_range_are_refused_with_the_range(a: Host, b: Host) {
        let send = |caps: SendCaps| {
            a.builder::<Rc>(1)
                .send(&a.cq, caps)
                .overcommit()
                .create()
                .unwrap_err()
        };
        for number in [0, (1 << 32) + 1, usize::MAX] {
            let recv = |caps: RecvCaps| {
                a.pd.queue_pair::<Rc>()
                    .send(&a.cq, SendCaps::default())
                    .recv(&a.cq, caps)
                    .create()
                    .unwrap_err()
            };
            for error in [
                a.device.completion_queue(number).unwrap_err(),
                send(SendCaps::builder().depth(number).build()),
                send(SendCaps::builder().segments(number).build()),
                recv(RecvCaps::builder().depth(number).build()),
                recv(RecvCaps::builder().segments(number).build()),
                a.pd.shared_receive_queue::<Rc>(RecvCaps::builder().depth(number).build())
                    .unwrap_err(),
            ] {
                assert_says(error, &[&format!("of {number} is out of range")]);
            }
        }
        assert_says(
            send(SendCaps::builder().inline(u32::MAX as usize).build()),
            &["inline", "out of range"],
        );
        assert_says(
            send(SendCaps::builder().inline(1 << 32).build()),
            &["4294967296 bytes of inline data"],
        );
        assert_says(
            a.builder::<Rc>(1).read_depth(0).create().unwrap_err(),
            &["read depth"],
        );
        assert_says(
            a.builder::<Rc>(1)
                .send(&b.cq, SendCaps::default())
                .create()
                .unwrap_err(),
            &["another `Device::open`"],
        );
        assert_says(a.pd.pool(usize::MAX, 4096).unwrap_err(), &["buffer count"]);
        assert_says(a.pd.pool(1, 0).unwrap_err(), &["capacity"]);
        assert_says(a.pd.buffer(usize::MAX).unwrap_err(), &["allocate"]);
    }
);
