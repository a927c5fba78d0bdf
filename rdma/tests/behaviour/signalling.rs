//! Selective signalling and batches.

use rdma::rights::WriteOnly;
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;

tests! {
    fn unsignalled_requests_complete_with_the_next_signalled_one(mut a, b) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        for token in 1..=3_u64 {
            writer.post(WriteRequest::new(a.pd.buffer_from(&token.to_ne_bytes()).unwrap(), target.remote()).token(token).signaled(false)).unwrap();
        }
        eventually(|| target.load_u64(0).unwrap() == 3);
        a.assert_quiet();
        writer.post(WriteRequest::new(b"last", target.remote()).token(4)).unwrap();
        (1..=3).for_each(|token| assert_eq!(a.bytes(token), token.to_ne_bytes()));
        a.success(4);
    }

    fn a_sender_that_never_signals_never_stalls(mut a, b) {
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        for depth in [1, 2, 5, 16] {
            let (mut writer, _owner) = connect::<Rc>(&a, &b, depth);
            let mut done = 0;
            for token in 0..99 {
                while writer.post(WriteRequest::new(b"x", target.remote()).token(token).signaled(false)).is_err() {
                    a.success(done);
                    done += 1;
                }
            }
            writer.flush();
            (done..99).for_each(|token| drop(a.success(token)));
            a.assert_quiet();
            assert_eq!(writer.send_room(), depth as usize);
        }
    }

    fn a_batch_that_stops_early_says_how_many_were_posted(mut a, b) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 4);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut batch = writer.batch();
        let refused = (0..9).try_for_each(|token| batch.post(WriteRequest::new(a.buffer(8), target.remote()).token(token))).unwrap_err();
        drop(batch);
        assert_eq!((refused.posted(), refused.token()), (4, 4));
        assert!(refused.into_buffer().is_some());
        (0..4).for_each(|token| drop(a.success(token)));

        let refused = writer.post_recv_batch((0..9).map(|token| ((), token))).unwrap_err();
        assert_eq!((refused.posted(), refused.token(), writer.recv_room()), (4, 4, 0));
    }

    fn a_leaked_iterator_or_a_panic_loses_nothing_and_repeats_nothing(mut a, b) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut batch = writer.batch();
        (0..6).for_each(|token| batch.post(WriteRequest::new(a.buffer(8), target.remote()).token(token)).unwrap());
        batch.submit();
        a.success(0);
        let mut leaked = std::mem::ManuallyDrop::new(a.cq.poll());
        assert_eq!(leaked.next().unwrap().token(), 1);
        let poll = || a.cq.poll().for_each(|completion| std::panic::resume_unwind(Box::new(completion.token())));
        let token = std::panic::catch_unwind(std::panic::AssertUnwindSafe(poll)).unwrap_err();
        assert_eq!(token.downcast_ref(), Some(&2_u64));
        (3..6).for_each(|token| drop(a.success(token)));
        a.assert_quiet();
    }

    fn a_leaked_batch_gives_its_buffers_back_at_a_reset(mut a, b) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut batch = writer.batch();
        (0..2).for_each(|token| batch.post(WriteRequest::new(a.buffer(8), target.remote()).token(token)).unwrap());
        std::mem::forget(batch);
        let (mut writer, _owner) = join(writer.reset().unwrap().init(&a.local).unwrap(), b.init(4));
        (0..2).for_each(|token| assert_eq!(a.failure(token).cause(), Cause::Cancelled));
        writer.post(WriteRequest::new(b"again...", target.remote()).token(2)).unwrap();
        a.success(2);
        assert_eq!(contents(&target), b"again...");
    }
}
