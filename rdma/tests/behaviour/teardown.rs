//! Resets and drops, at awkward moments and in any order.

use std::any::Any;

use rdma::rights::WriteOnly;
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;

tests!(
    fn a_half_connected_queue_pair_that_is_dropped_cancels_its_receives(mut a: Host, b: Host) {
        let (pool, peer) = (a.pd.pool(2, 8).unwrap(), b.init::<Rc>(1));
        for reaches_rtr in [false, true] {
            let mut qp = AnyQueuePair::from(a.init::<Rc>(2));
            qp.post_recv_batch((1..=2).map(|token| (pool.take().unwrap(), token)))
                .unwrap();
            if reaches_rtr {
                qp.ready_to_receive(&peer.endpoint()).unwrap();
            }
            drop(qp);
            assert_eq!(pool.available(), 0);
            // Soft-RoCE may flush them as it destroys the queue.
            (1..=2).for_each(|token| {
                assert!(matches!(
                    a.failure(token).cause(),
                    Cause::Cancelled | Cause::Flushed
                ))
            });
            assert_eq!(pool.available(), 2);
        }
    }

    fn completions_written_before_a_drop_still_arrive_as_they_were(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 4);
        receiver
            .post_recv_batch((1..=2).map(|token| (b.buffer(8), token)))
            .unwrap();
        sender.post(SendRequest::new(b"kept")).unwrap();
        a.success(0);
        // Soft-RoCE acknowledges a message before it completes the receive.
        std::thread::sleep(std::time::Duration::from_millis(50));
        drop(receiver);
        assert_eq!(b.bytes(1), b"kept");
        b.failure(2);
    }

    fn a_stale_completion_never_reaches_a_later_request(mut a: Host, mut b: Host) {
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let (mut writer, mut owner) = connect::<Rc>(&a, &b, 8);
        for (round, is_reset) in (1_u64..=6).zip([true, false].into_iter().cycle()) {
            writer
                .post(WriteRequest::new(&round.to_ne_bytes(), target.remote()).token(1))
                .unwrap();
            eventually(|| target.load_u64(0).unwrap() == round);
            std::thread::sleep(std::time::Duration::from_millis(5));
            // Either way the next request has the same number and counter as the unpolled one.
            let old = writer.id();
            let fresh = if is_reset {
                writer.reset().unwrap().init(&a.local).unwrap()
            } else {
                drop(writer);
                a.init(8)
            };
            (writer, owner) = join(fresh, owner.reset().unwrap().init(&b.local).unwrap());
            writer
                .post(SendRequest::new(a.filled(round, 8)).token(2))
                .unwrap();
            let first = a.next();
            assert_eq!((first.token(), first.queue_pair()), (1, old));
            assert!(a.cq.poll_one().is_none(), "the peer has no receive yet");
            owner.post_recv(b.buffer(8), 3).unwrap();
            assert_eq!(a.success(2).queue_pair(), writer.id());
            assert_eq!(b.bytes(3), pattern(round, 8));
            (writer, owner) = join(
                writer.reset().unwrap().init(&a.local).unwrap(),
                owner.reset().unwrap().init(&b.local).unwrap(),
            );
        }
    }

    fn requests_from_before_and_after_a_reset_are_told_apart(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 8);
        receiver
            .post_recv_batch((1..=2).map(|token| (b.buffer(8), token)))
            .unwrap();
        sender.post(SendRequest::new(b"old")).unwrap();
        a.success(0);
        let mut receiver = receiver.reset().unwrap().init(&b.local).unwrap();
        receiver.post_recv(b.buffer(8), 3).unwrap();
        let (mut sender, _receiver) =
            join(sender.reset().unwrap().init(&a.local).unwrap(), receiver);
        sender.post(SendRequest::new(b"new")).unwrap();
        a.success(0);
        assert_eq!(b.next().token(), 1);
        b.failure(2);
        assert_eq!(b.bytes(3), b"new");
    }

    fn resources_can_be_dropped_in_any_order(a: Host, b: Host) {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..12 {
            let host = Host::new(a.device.clone());
            let (pool, target) = (
                host.pd.pool(3, 8).unwrap(),
                b.buffer(8).expose(WriteOnly).unwrap(),
            );
            let mut srq = host
                .pd
                .shared_receive_queue::<Rc>(RecvCaps::default())
                .unwrap();
            srq.post_recv(pool.take().unwrap(), 0).unwrap();
            let qp = host
                .pd
                .queue_pair::<Rc>()
                .send(&host.cq, SendCaps::default())
                .shared_recv(&host.cq, &srq)
                .create()
                .unwrap();
            let (mut qp, peer) = join(qp.init(&host.local).unwrap(), b.init(2));
            let mut buffer = pool.take().unwrap();
            buffer.set_len(8).unwrap();
            let shared = buffer.share();
            let attached = qp.attach(&shared).unwrap();
            qp.post(WriteRequest::new(attached.all(), target.remote()).signaled(false))
                .unwrap();
            qp.post(SendRequest::new(pool.take().unwrap())).unwrap();
            let Host {
                device,
                pd,
                local,
                cq,
            } = host;
            let mut all: Vec<Box<dyn Any + Send + Sync>> = vec![
                Box::new(device),
                Box::new(pd),
                Box::new(local),
                Box::new(cq),
                Box::new(qp),
            ];
            all.extend([
                Box::new(peer) as _,
                Box::new(srq) as _,
                Box::new(shared) as _,
                Box::new(attached) as _,
                Box::new(target) as _,
            ]);
            random.shuffle(&mut all);
            drop(all);
            // A queue pair that has a shared receive queue may finish on a thread.
            eventually(|| pool.available() == 3);
        }
    }

    fn dropped_queue_pairs_give_their_room_back_with_no_polling(mut a: Host, _b: Host) {
        a.cq = a.device.completion_queue(8).unwrap();
        (0..100).for_each(|_| drop(a.init::<Rc>(4)));
        assert!(a.cq.poll_one().is_none());
    }

    #[allow(unsafe_code)]
    fn a_forked_child_that_drops_everything_leaves_the_parent_working(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 4);
        let (target, message) = (b.buffer(8).expose(WriteOnly).unwrap(), a.filled(1, 5000));
        receiver.post_recv(b.buffer(5000), 1).unwrap();
        // SAFETY: the child only drops values and exits; the parent only waits for it.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop((sender, receiver, target, message, a, b));
                libc::_exit(0);
            }
            let mut status = -1;
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        sender
            .post(WriteRequest::new(b"survived", target.remote()))
            .unwrap();
        sender.post(SendRequest::new(message)).unwrap();
        assert_eq!(b.bytes(1), pattern(1, 5000));
        assert_eq!(contents(&target), b"survived");
        a.success(0);
    }

    fn completions_say_which_connection_of_a_queue_pair_they_are_from(mut a: Host, mut b: Host) {
        let mut server = b.builder::<Rc>(4).create().unwrap();
        for generation in [0, 3] {
            let (mut client, mut connected) = join(a.init::<Rc>(4), server.init(&b.local).unwrap());
            assert_eq!(connected.generation(), generation);
            connected
                .post_recv_batch([1, 2].map(|token| (b.buffer(300), token)))
                .unwrap();
            client
                .post(SendRequest::new(a.filled(generation.into(), 300)))
                .unwrap();
            a.success(0);
            server = connected.reset().unwrap().reset().unwrap().reset().unwrap();
        }
        for generation in [0, 3] {
            let message = b.success(1);
            assert_eq!(message.generation(), generation);
            assert_eq!(
                message.into_buffer().unwrap()[..],
                pattern(generation.into(), 300)
            );
            let unused = b.next();
            assert_eq!(
                (unused.generation(), unused.outcome().unwrap_err().cause()),
                (generation, Cause::Cancelled)
            );
        }
    }

    fn no_request_is_stranded_by_an_abort_that_races_with_it(mut a: Host, b: Host) {
        for _ in 0..10 {
            let (mut qp, _peer) = connect::<Rc>(&a, &b, 16);
            let handle = qp.abort_handle();
            let aborter = std::thread::spawn(move || handle.abort().unwrap());
            for token in 0..16 {
                qp.post_recv((), token).unwrap();
                std::thread::yield_now();
            }
            aborter.join().unwrap();
            assert!((0..16).all(|token| a.failure(token).first_cause() == Cause::Aborted));
        }
    }
);
