//! SEND and receive on a connection.

use rdma::rights::LocalOnly;
use rdma::transport::{Connected, Rc, Uc};
use rdma::*;

use crate::common::*;
use crate::needs;

fn every_size_arrives<T: Connected>(a: &mut Host, b: &mut Host, sizes: &[usize]) {
    let (mut sender, mut receiver) = connect::<T>(a, b, 4);
    for &size in sizes {
        receiver.post_recv(b.buffer(size + 7), 1).unwrap();
        sender
            .post(SendRequest::new(a.filled(size as u64, size)).token(2))
            .unwrap();
        let received = b.success(1);
        assert!(
            matches!(received.outcome(), Ok(Outcome::Received { length, immediate: None, .. }) if length == size)
        );
        assert_eq!(
            (received.queue_pair(), received.is_receive()),
            (receiver.id(), true)
        );
        assert!(
            received.into_buffer().unwrap()[..] == pattern(size as u64, size),
            "{size} bytes differ"
        );
        let sent = a.success(2);
        assert_eq!(
            (sent.outcome(), sent.buffers().total_len()),
            (Ok(Outcome::Sent), size)
        );
    }
}

tests!(
    fn reliable_messages_of_every_size_arrive_intact(mut a: Host, mut b: Host) {
        every_size_arrives::<Rc>(
            &mut a,
            &mut b,
            &[
                0, 1, 31, 32, 33, 64, 65, 1023, 1024, 1025, 4096, 4097, 300_000,
            ],
        );
    }

    fn unreliable_messages_of_every_size_arrive_intact(mut a: Host, mut b: Host) {
        needs::<Uc>(&a)?;
        every_size_arrives::<Uc>(&mut a, &mut b, &[0, 1, 32, 33, 4096, 4097, 20_000]);
    }

    fn inline_data_of_every_length_is_copied_at_once(mut a: Host, mut b: Host) {
        let most = a.inline_up_to(200);
        let caps = SendCaps::builder().depth(4).inline(most).build();
        let qp = a.builder::<Rc>(4).send(&a.cq, caps).create().unwrap();
        let (mut sender, mut receiver) = join(qp.init(&a.local).unwrap(), b.init(4));
        let pool = b.pd.pool(1, 256).unwrap();
        for length in 0..=most {
            receiver.post_recv(pool.take().unwrap(), 1).unwrap();
            let mut bytes = pattern(1, length);
            sender.post(SendRequest::new(&bytes[..]).token(2)).unwrap();
            bytes.fill(0);
            assert_eq!(b.bytes(1), pattern(1, length));
            assert!(a.success(2).buffers().is_empty());
        }
    }

    fn an_immediate_arrives_beside_a_message_or_in_an_empty_receive(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 4);
        receiver.post_recv(b.buffer(8), 1).unwrap();
        receiver.post_recv((), 2).unwrap();
        sender
            .post(SendRequest::new(b"abc").immediate(0x0102_0304).token(3))
            .unwrap();
        sender
            .post(SendRequest::new(()).immediate(0).token(4))
            .unwrap();
        assert!(matches!(
            b.success(1).outcome(),
            Ok(Outcome::Received {
                length: 3,
                immediate: Some(0x0102_0304),
                ..
            })
        ));
        assert!(matches!(
            b.success(2).outcome(),
            Ok(Outcome::Received {
                length: 0,
                immediate: Some(0),
                ..
            })
        ));
        a.success(3);
        a.success(4);
    }

    fn a_gather_list_is_scattered_over_a_list_cut_elsewhere(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 4);
        for scale in [1, 700] {
            let lengths = [3, 0, 9, 5].map(|length| length * scale);
            receiver
                .post_recv(
                    Buffers::from([7, 2, 20, 4].map(|length| b.buffer(length * scale))),
                    1,
                )
                .unwrap();
            sender
                .post(
                    SendRequest::new(Buffers::from(
                        lengths.map(|length| a.filled(length as u64, length)),
                    ))
                    .token(2),
                )
                .unwrap();
            let parts: Vec<_> = b
                .success(1)
                .into_buffers()
                .into_iter()
                .map(|buffer| buffer.to_vec())
                .collect();
            assert_eq!(
                parts.iter().map(Vec::len).collect::<Vec<_>>(),
                [7, 2, 8, 0].map(|length| length * scale)
            );
            assert_eq!(
                parts.concat(),
                lengths
                    .map(|length| pattern(length as u64, length))
                    .concat()
            );
            assert_eq!(a.success(2).into_buffers().len(), 4);
        }
    }

    fn attached_ranges_are_sent_from_and_received_into(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 4);
        let (file, inbox) = (
            a.filled(1, 4000).share(),
            b.buffer(4000).expose(LocalOnly).unwrap(),
        );
        let (source, sink) = (
            sender.attach(&file).unwrap(),
            receiver.attach(&inbox).unwrap(),
        );
        let mut expected = vec![0; 4000];
        // Short ones may be scattered to the CQE, and long ones never are.
        for length in [10, 900] {
            receiver
                .post_recv(sink.range(5, length).unwrap(), 1)
                .unwrap();
            receiver
                .post_recv(
                    [
                        sink.range(3000, 4).unwrap(),
                        sink.range(1000, 1000).unwrap(),
                    ],
                    2,
                )
                .unwrap();
            sender
                .post(SendRequest::new(source.range(100, length).unwrap()).token(3))
                .unwrap();
            sender
                .post(SendRequest::new((a.filled(2, 4), source.range(7, length).unwrap())).token(4))
                .unwrap();
            expected[5..][..length].copy_from_slice(&file[100..][..length]);
            expected[3000..3004].copy_from_slice(&pattern(2, 4));
            expected[1000..][..length].copy_from_slice(&file[7..][..length]);
            b.success(1);
            b.success(2);
            assert_eq!(contents(&inbox), expected);
            a.success(3);
            assert_eq!(a.bytes(4), pattern(2, 4));
        }
    }

    fn random_traffic_stays_in_order_round_many_laps_of_every_ring(mut a: Host, mut b: Host) {
        (a.cq, b.cq) = (
            a.device.completion_queue(14).unwrap(),
            b.device.completion_queue(14).unwrap(),
        );
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 7);
        let (outgoing, incoming) = (a.pd.pool(7, 200).unwrap(), b.pd.pool(7, 200).unwrap());
        let (mut random, mut next) = (fastrand::Rng::with_seed(7), 0);
        let sender_inline = a.inline_up_to(64);
        while next < 600 {
            let tokens = next..next + random.u64(1..=7);
            let message = |token| pattern(token, token as usize * 37 % 200);
            receiver
                .post_recv_batch(
                    tokens
                        .clone()
                        .map(|token| (incoming.take().unwrap(), token)),
                )
                .unwrap();
            let mut batch = sender.batch();
            for token in tokens.clone() {
                let bytes = message(token);
                if bytes.len() <= sender_inline && random.bool() {
                    batch
                        .post(SendRequest::new(&bytes[..]).token(token))
                        .unwrap();
                } else {
                    let mut buffer = outgoing.take().unwrap();
                    buffer.extend_from_slice(&bytes).unwrap();
                    batch.post(SendRequest::new(buffer).token(token)).unwrap();
                }
            }
            assert_eq!(batch.submit(), tokens.clone().count());
            next = tokens.end;
            for token in tokens {
                assert_eq!(b.bytes(token), message(token));
                a.success(token);
            }
        }
        assert_eq!((outgoing.available(), incoming.available()), (7, 7));
    }

    fn a_message_waits_for_a_receive_that_is_posted_late(mut a: Host, mut b: Host) {
        let (sender, mut receiver) = (a.init::<Rc>(4), b.init::<Rc>(4));
        let (to_sender, to_receiver) = (sender.endpoint(), receiver.endpoint());
        receiver.post_recv(b.buffer(8), 1).unwrap();
        let mut receiver = receiver.ready_to_receive(&to_sender).unwrap();
        let mut sender = sender
            .ready_to_receive(&to_receiver)
            .unwrap()
            .ready_to_send()
            .unwrap();
        sender.post(SendRequest::new(b"first").token(3)).unwrap();
        sender.post(SendRequest::new(b"second").token(4)).unwrap();
        assert_eq!(b.bytes(1), b"first");
        b.assert_quiet();
        receiver.post_recv(b.buffer(8), 2).unwrap();
        assert_eq!(b.bytes(2), b"second");
        a.success(3);
        a.success(4);
    }

    fn many_queue_pairs_share_one_completion_queue(mut a: Host, mut b: Host) {
        let mut pairs: Vec<_> = (0..40).map(|_| connect::<Rc>(&a, &b, 2)).collect();
        let pool = b.pd.pool(40, 8).unwrap();
        for ((sender, receiver), token) in pairs.iter_mut().zip(0_u64..) {
            receiver.post_recv(pool.take().unwrap(), token).unwrap();
            sender
                .post(SendRequest::new(&token.to_be_bytes()).token(token))
                .unwrap();
        }
        for ((sender, receiver), (sent, received)) in
            pairs.iter().zip(a.sorted(40).into_iter().zip(b.sorted(40)))
        {
            assert_eq!(
                (sent.queue_pair(), received.queue_pair()),
                (sender.id(), receiver.id())
            );
            assert_eq!(
                received.into_buffer().unwrap()[..],
                sent.token().to_be_bytes()
            );
        }
    }

    fn a_queue_pair_and_its_completion_queue_work_on_different_threads(mut a: Host, b: Host) {
        const COUNT: u64 = 2000;
        let (mut sender, _receiver) = connect::<Rc>(&a, &b, 8);
        let target = b.buffer(8).expose(rights::WriteOnly).unwrap();
        let remote = target.remote();
        let producer = std::thread::spawn(move || {
            for token in 0..COUNT {
                while sender.send_room() == 0 {
                    std::thread::yield_now();
                }
                sender
                    .post(WriteRequest::new(&token.to_ne_bytes(), remote).token(token))
                    .unwrap();
            }
            sender
        });
        (0..COUNT).for_each(|token| drop(a.success(token)));
        drop(producer.join().unwrap());
        assert_eq!(target.load_u64(0).unwrap(), COUNT - 1);
    }
);
