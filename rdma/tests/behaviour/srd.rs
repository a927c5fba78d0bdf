//! SRD, on EFA. No test here relies on any order, or on the lack of one.

use std::os::fd::AsFd;
use std::time::Duration;

use rdma::rights::*;
use rdma::transport::{Rc, Srd, Uc, Ud};
use rdma::*;
use rdma_sys::wait_readable;

use crate::Verdict;
use crate::common::*;
use crate::memory::memory_file;

fn needs_one_sided(host: &Host) -> Verdict {
    let has_write = host.device.attributes().max_srd_write() > 0;
    has_write
        .then_some(())
        .ok_or("this generation has no WRITE".to_owned())
}

fn cause_of(completion: &Completion) -> Option<Cause> {
    completion.outcome().err().map(|failure| failure.cause())
}

tests!(
    fn a_message_of_every_size_arrives_with_its_sender(mut a: Host, mut b: Host) {
        let ((mut client, to), (mut server, _)) = introduce(&a, &b, 2);
        for size in [0, 1, 32, 33, 4097, client.max_message()] {
            server.post_recv(b.buffer(size), 1).unwrap();
            let request = SrdRequest::send(a.filled(1, size), &to).immediate(0x0102_0304);
            client.post(request.token(2)).unwrap();
            let message = b.success(1);
            assert!(matches!(
                message.outcome(),
                Ok(Outcome::Received { length, immediate: Some(0x0102_0304), .. }) if length == size
            ));
            let info = message.datagram().unwrap();
            assert_eq!(info.packet_type(), PacketType::Efa);
            assert_eq!(
                (info.sender().address(), info.sender().number()),
                (a.local.port_address(), client.number())
            );
            assert_eq!(message.into_buffer().unwrap()[..], pattern(1, size));
            assert_eq!(a.bytes(2), pattern(1, size));
        }
    }

    fn inline_data_and_lists_arrive(mut a: Host, mut b: Host) {
        let ((mut client, to), (mut server, _)) = introduce(&a, &b, 2);
        for size in 0..=client.max_inline() {
            let pieces = Buffers::from([b.buffer(7), b.buffer(40)]);
            server.post_recv(pieces, 1).unwrap();
            let bytes = pattern(2, size);
            client.post(SrdRequest::send(&bytes[..], &to)).unwrap();
            assert_eq!(b.bytes(1), bytes);
            a.success(0);
        }
        server.post_recv(b.buffer(100), 1).unwrap();
        client
            .post(SrdRequest::send((a.filled(3, 9), a.filled(4, 70)), &to))
            .unwrap();
        assert_eq!(b.bytes(1), [pattern(3, 9), pattern(4, 70)].concat());
    }

    fn writes_and_reads_of_every_size_move_exactly_their_bytes(mut a: Host, mut b: Host) {
        needs_one_sided(&a)?;
        let ((mut client, to), (mut server, _)) = introduce(&a, &b, 2);
        for size in [0, 1, 8929, 70_000] {
            let memory = b.buffer(size + 2).expose(ReadWrite).unwrap();
            let middle = memory.remote().slice(1, size).unwrap();
            server.post_recv((), 1).unwrap();
            client
                .post(SrdRequest::write(a.filled(5, size), middle, &to).immediate(7))
                .unwrap();
            assert!(matches!(
                b.success(1).outcome(),
                Ok(Outcome::WriteArrived { length, immediate: 7, .. }) if length == size
            ));
            assert_eq!(
                contents(&memory),
                [&[0], &pattern(5, size)[..], &[0]].concat()
            );
            assert_eq!(a.success(0).outcome(), Ok(Outcome::Written));
            client
                .post(SrdRequest::read(a.buffer(size + 5), middle, &to).token(2))
                .unwrap();
            assert_eq!(a.bytes(2), pattern(5, size));
        }
    }

    fn each_request_gets_its_own_buffer_back_lap_after_lap(mut a: Host, b: Host) {
        needs_one_sided(&a)?;
        let ((mut client, to), _server) = introduce(&a, &b, 37);
        let source = b.filled(6, 1000).expose(ReadOnly).unwrap();
        let (mut tokens, mut done) = (0..600, Vec::new());
        while done.len() < 600 {
            let read = |token: u64| {
                let slice = source.remote().slice(token as usize, 100).unwrap();
                SrdRequest::read(a.buffer(100), slice, &to).token(token)
            };
            client
                .post_batch(tokens.by_ref().take(client.send_room()).map(read))
                .unwrap();
            for _ in 0..(600 - done.len()).min(1 + done.len() % 23) {
                let completion = a.next();
                let token = completion.token() as usize;
                assert_eq!(
                    completion.into_buffer().unwrap()[..],
                    pattern(6, 1000)[token..][..100]
                );
                done.push(token);
            }
        }
        done.sort_unstable();
        assert!(done.into_iter().eq(0..600));
    }

    fn a_request_that_waits_keeps_only_its_own_slot_and_its_memory(mut a: Host, mut b: Host) {
        needs_one_sided(&a)?;
        let ((mut client, to), (mut server, _)) = introduce(&a, &b, 3);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut attached = client.attach(&a.filled(7, 64).share()).unwrap();
        client
            .post(SrdRequest::send(attached.all(), &to).token(1))
            .unwrap();
        for token in 2..100 {
            client
                .post(SrdRequest::write(a.buffer(8), target.remote(), &to).token(token))
                .unwrap();
            a.success(token);
            assert_eq!(client.send_room(), 2);
            attached = client.detach(attached).unwrap_err().into_inner();
        }
        server.post_recv(b.buffer(64), 5).unwrap();
        assert_eq!(b.bytes(5), pattern(7, 64));
        a.success(1);
        client.detach(attached).unwrap();
    }

    fn what_the_peer_refuses_fails_alone_and_by_name(mut a: Host, b: Host) {
        needs_one_sided(&a)?;
        let (mut client, server) = (a.srd(4), b.srd(4));
        let to = client.destination(&server.endpoint()).unwrap();
        let memory = b.buffer(8).expose(WriteOnly).unwrap();
        let revoked = b.buffer(8).expose(WriteOnly).unwrap().remote();
        let mut write = |slice, to: &Destination<Srd>| {
            client
                .post(SrdRequest::write(a.buffer(8), slice, to))
                .unwrap();
            let completion = a.next();
            assert_eq!((completion.buffers().len(), client.failure()), (1, None));
            (cause_of(&completion), client.endpoint())
        };
        let (cause, endpoint) = write(memory.remote(), &to);
        assert_eq!(cause, Some(Cause::UnknownPeer));
        server.destination(&endpoint).unwrap();
        assert_eq!(write(revoked, &to).0, Some(Cause::RemoteAccess));
        assert_eq!(write(memory.remote(), &to).0, None);
        drop(server);
        assert_eq!(write(memory.remote(), &to).0, Some(Cause::NoSuchQueuePair));
    }

    fn a_stranger_can_be_answered(mut a: Host, mut b: Host) {
        needs_one_sided(&a)?;
        let (mut client, mut server) = (a.srd(2), b.srd(2));
        server.post_recv(b.buffer(8), 1).unwrap();
        client.post_recv(a.buffer(8), 2).unwrap();
        let handle =
            a.pd.address_handle(&a.local, b.local.port_address())
                .unwrap();
        let to = handle
            .srd_destination(server.number(), server.endpoint().q_key())
            .unwrap();
        client.post(SrdRequest::send(b"hello", &to)).unwrap();
        let sender = b.success(1).datagram().unwrap().sender();
        let back = server.reply_to(sender).unwrap();
        server.post(SrdRequest::send(b"welcome", &back)).unwrap();
        let reply = a.sorted(2).pop().unwrap().into_buffer().unwrap();
        assert_eq!(&reply[..], b"welcome");
    }

    fn a_message_too_long_for_its_receive_fails_at_both_ends(mut a: Host, mut b: Host) {
        let ((mut client, to), (mut server, _)) = introduce(&a, &b, 2);
        server.post_recv(b.filled(1, 100), 1).unwrap();
        client.post(SrdRequest::send(a.buffer(101), &to)).unwrap();
        let receive = b.next();
        assert_eq!(cause_of(&receive), Some(Cause::LocalLength));
        assert!(receive.into_buffer().unwrap().is_empty());
        assert_eq!(a.failure(0).cause(), Cause::RemoteInvalidRequest);
        assert_eq!(client.failure(), None);
        let has_stopped = server.query().unwrap().stage() != Stage::Rts;
        assert_eq!(server.failure(), has_stopped.then_some(Cause::LocalLength));
    }

    fn a_request_past_a_limit_is_refused_with_its_buffers(a: Host, b: Host) {
        needs_one_sided(&a)?;
        let ((mut client, to), (server, back)) = introduce(&a, &b, 1);
        let slice = b.buffer(8).expose(ReadWrite).unwrap().remote();
        let (two, longest) = (
            || Buffers::from([a.buffer(4), a.buffer(4)]),
            client.max_message(),
        );
        let refusals = [
            (
                client.post(SrdRequest::send(a.buffer(longest + 1), &to)),
                "largest message",
            ),
            (client.post(SrdRequest::send(&[0; 33], &to)), "inline"),
            (
                client.post(SrdRequest::send(a.buffer(1), &back)),
                "another protection domain",
            ),
            (
                client.post(SrdRequest::write(a.buffer(9), slice, &to)),
                "do not fit",
            ),
            (
                client.post(SrdRequest::read(a.buffer(7), slice, &to)),
                "do not fit",
            ),
            (
                client.post(SrdRequest::write(two(), slice, &to)),
                "SRD's WRITE and READ",
            ),
            (
                client.post(SrdRequest::read(two(), slice, &to)),
                "SRD's WRITE and READ",
            ),
        ];
        for (refusal, words) in refusals {
            let refusal = refusal.unwrap_err();
            assert_says(&refusal, &[words]);
            assert_eq!(refusal.into_buffer().is_some(), words != "inline");
        }
        client.post(SrdRequest::send((), &to)).unwrap();
        let full = client.post(SrdRequest::send((), &to)).unwrap_err();
        assert!(matches!(
            full.kind(),
            PostErrorKind::QueueFull { depth: 1, .. }
        ));
        let wrong = Endpoint::<Ud>::from_bytes(&server.endpoint().to_bytes());
        assert_says(wrong.unwrap_err(), &["SRD", "UD"]);
    }

    fn what_efa_lacks_is_refused_by_name(a: Host, _b: Host) {
        assert_says(
            a.builder::<Rc>(1).create().unwrap_err(),
            &["RC", "`transport::Srd`"],
        );
        assert_says(
            a.builder::<Uc>(1).create().unwrap_err(),
            &["UC", "`transport::Srd`"],
        );
        let shared = a.pd.shared_receive_queue::<Ud>(RecvCaps::default());
        assert_says(shared.unwrap_err(), &["shared receive queue", "has none"]);
        let port = a.device.port(1).unwrap().attributes().unwrap();
        assert_eq!((port.link_layer(), port.lid()), (LinkLayer::Efa, 0));
    }

    fn an_abort_a_reset_and_a_drop_each_give_every_buffer_back(mut a: Host, b: Host) {
        needs_one_sided(&a)?;
        let (pool, target) = (
            a.pd.pool(8, 8).unwrap(),
            b.buffer(8).expose(WriteOnly).unwrap(),
        );
        let ((mut qp, to), _peer) = introduce(&a, &b, 5);
        for round in 0..7 {
            // The peer has no receives, so these wait, and the WRITEs shuffle their slots.
            for token in 0..4 {
                qp.post(SrdRequest::send(pool.take().unwrap(), &to).token(token))
                    .unwrap();
                qp.post_recv(pool.take().unwrap(), 4 + token).unwrap();
                qp.post(SrdRequest::write((), target.remote(), &to).token(9))
                    .unwrap();
                assert_eq!(a.success(9).generation(), qp.generation());
            }
            let stopped = match round % 3 {
                0 => qp.into_errored().unwrap().reset().unwrap(),
                1 => qp.reset().unwrap(),
                _ => {
                    drop(qp);
                    a.builder(5).create().unwrap()
                }
            };
            qp = a.start_srd(stopped);
            for (token, completion) in (0..).zip(a.sorted(8)) {
                assert_eq!(completion.token(), token);
                assert!(matches!(
                    cause_of(&completion),
                    Some(Cause::Flushed | Cause::Cancelled)
                ));
            }
            assert_eq!(pool.available(), 8);
        }
    }

    fn no_completion_is_missed_by_ends_that_sleep(mut a: Host, mut b: Host) {
        let (mut ping, mut pong) = introduce(&a, &b, 4);
        ping.0.post_recv((), 0).unwrap();
        pong.0.post_recv((), 0).unwrap();
        let play = |host: &mut Host, (qp, to): &mut SrdEnd| {
            let mut seen = [0; 2];
            for round in 1..=200 {
                qp.post_recv((), 0).unwrap();
                qp.post(SrdRequest::send((), to)).unwrap();
                std::thread::sleep(Duration::from_micros(round % 40 * 5));
                while seen.iter().any(|&count| count < round) {
                    seen[usize::from(host.success(0).is_receive())] += 1;
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| play(&mut b, &mut pong));
            play(&mut a, &mut ping);
        });
    }

    fn an_armed_queues_descriptor_wakes_once_for_each_arming(mut a: Host, mut b: Host) {
        let ((mut sender, to), (mut receiver, _)) = introduce(&a, &b, 4);
        for token in 0..20 {
            receiver.post_recv((), token).unwrap();
            b.cq.arm().unwrap();
            assert!(!wait_readable(b.cq.as_fd(), Some(Duration::from_millis(2))).unwrap());
            sender.post(SrdRequest::send((), &to)).unwrap();
            assert!(wait_readable(b.cq.as_fd(), Some(PATIENCE)).unwrap());
            assert_eq!(b.cq.poll_one().unwrap().token(), token);
            a.success(0);
        }
    }

    fn one_thread_posts_while_another_polls(mut a: Host, b: Host) {
        needs_one_sided(&a)?;
        let ((mut client, to), _server) = introduce(&a, &b, 7);
        let (source, pd) = (b.filled(8, 1000).expose(ReadOnly).unwrap(), a.pd.clone());
        let (remote, client) = (source.remote(), &mut client);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for token in 0..900 {
                    eventually(|| client.send_room() > 0);
                    let (into, slice) = (pd.buffer(50).unwrap(), remote.slice(token, 50).unwrap());
                    client
                        .post(SrdRequest::read(into, slice, &to).token(token as u64))
                        .unwrap();
                }
            });
            for (token, completion) in a.sorted(900).into_iter().enumerate() {
                assert_eq!(
                    completion.into_buffer().unwrap()[..],
                    pattern(8, 1000)[token..][..50]
                );
            }
        });
    }

    fn a_dma_buf_is_a_source_a_sink_and_a_peers_target(mut a: Host, mut b: Host) {
        needs_one_sided(&a)?;
        if !b.device.info().is_software() {
            return Err("this test has no real dma-buf to offer".to_owned());
        }
        let file = memory_file(&pattern(1, 8192));
        let memory = b.pd.memory().dma_buf(&file, 4100, 300, ReadWrite).unwrap();
        let ((mut peer, to), (mut qp, back)) = introduce(&a, &b, 2);
        let attached = qp.attach(&memory).unwrap();
        qp.post_recv(attached.range(0, 4).unwrap(), 1).unwrap();
        peer.post(SrdRequest::send(b"sent", &to)).unwrap();
        let (word, slice) = (a.pd.buffer_from(b"written"), memory.remote().slice(4, 7));
        peer.post(SrdRequest::write(word.unwrap(), slice.unwrap(), &to))
            .unwrap();
        a.success(0);
        a.success(0);
        b.success(1);
        peer.post_recv(a.buffer(300), 3).unwrap();
        qp.post(SrdRequest::send(attached.all(), &back)).unwrap();
        assert_eq!(
            a.bytes(3),
            [b"sentwritten", &pattern(1, 8192)[4111..4400]].concat()
        );
    }

    fn unsignalled_datagrams_all_complete(mut a: Host, mut b: Host) {
        let [mut client, mut server] =
            [&a, &b].map(|host| host.datagrams(host.builder(40).create().unwrap()));
        let to = client.destination(&server.endpoint()).unwrap();
        server
            .post_recv_batch((0..40).map(|token| (b.buffer(40), token)))
            .unwrap();
        let datagram = |token| {
            SendRequest::new(a.filled(token, token as usize))
                .to(&to)
                .signaled(false)
                .token(token)
        };
        client.post_batch((0..40).map(datagram)).unwrap();
        client.flush();
        assert!(a.sorted(40).iter().map(Completion::token).eq(0..40));
        let mut messages: Vec<_> = b
            .sorted(40)
            .into_iter()
            .flat_map(Completion::into_buffer)
            .collect();
        messages.sort_by_key(|message| message.len());
        assert!((0..40).all(|size| messages[size][..] == pattern(size as u64, size)));
    }
);
