//! The promises that `public-api.txt` cannot show: generated setters, and defaults.

use std::io;
use std::time::Duration;

use rdma::mtu::Negotiated;
use rdma::rights::{Includes, ReadOnly, ReadWrite, ReadWriteAtomic, WriteOnly};
use rdma::sim::Faults;
use rdma::state::{Init, OwnRq, Rtr, Rts, Unset};
use rdma::transport::Rc;
use rdma::{
    AnyQueuePair, Batch, Cause, CompletionOptions, Endpoint, Error, Failure, LocalAddress,
    QueuePair, QueuePairBuilder, RecvCaps, Retries, SendCaps,
};
use static_assertions::{assert_impl_all, assert_not_impl_any, assert_type_eq_all};

assert_type_eq_all!(QueuePair<Rc, Rts>, QueuePair<Rc, Rts<Negotiated>, OwnRq>);
assert_type_eq_all!((Init, Rtr), (Init<Negotiated>, Rtr<Negotiated>));
assert_type_eq_all!(AnyQueuePair<Rc>, AnyQueuePair<Rc, OwnRq>);
assert_type_eq_all!(QueuePairBuilder<Rc>, QueuePairBuilder<Rc, Unset, Unset>);
assert_type_eq_all!(Batch<'static, Rc>, Batch<'static, Rc, Negotiated>);
assert_type_eq_all!(Endpoint<Rc>, Endpoint<Rc, Negotiated>);
assert_type_eq_all!(LocalAddress, LocalAddress<Negotiated>);
assert_impl_all!(ReadWriteAtomic: Includes<ReadOnly>, Includes<WriteOnly>, Includes<ReadWrite>);
assert_not_impl_any!(ReadOnly: Includes<WriteOnly>, Includes<ReadWrite>);
assert_not_impl_any!(WriteOnly: Includes<ReadOnly>, Includes<ReadWrite>);
assert_not_impl_any!(ReadWrite: Includes<ReadWriteAtomic>);
#[cfg(feature = "tokio")]
assert_type_eq_all!(rdma::tokio::Connection, rdma::tokio::Connection<Rc>);

#[test]
fn every_setter_keeps_its_name_its_type_and_its_default() {
    let sends = SendCaps::builder()
        .depth(64_usize)
        .segments(1_usize)
        .inline(32_usize);
    assert_eq!(sends.build(), SendCaps::default());
    let receives = RecvCaps::builder().depth(64_usize).segments(1_usize);
    assert_eq!(receives.build(), RecvCaps::default());
    let retries = Retries::builder()
        .ack_timeout(Duration::from_millis(268))
        .retries(6_u8)
        .rnr_retries(None::<u8>)
        .rnr_delay(Duration::from_micros(640));
    assert_eq!(retries.build(), Retries::default());
    let options = CompletionOptions::builder()
        .vector(0_u32)
        .exact_size(false)
        .wide_entries(false);
    assert_eq!(options.build(), CompletionOptions::default());
    let faults = Faults::builder()
        .loss(0_f64)
        .duplication(0_f64)
        .reordering(0_f64)
        .delay(Duration::ZERO);
    assert_eq!(faults.build(), Faults::default());
}

#[test]
fn with_methods_set_what_the_builders_do() {
    let built = SendCaps::builder().depth(1).segments(2).inline(3).build();
    assert_eq!(
        SendCaps::default()
            .with_depth(1)
            .with_segments(2)
            .with_inline(3),
        built
    );
    let built = RecvCaps::builder().depth(1).segments(2).build();
    assert_eq!(RecvCaps::default().with_depth(1).with_segments(2), built);
    let built = Retries::builder().retries(1).rnr_retries(Some(2)).build();
    assert_eq!(
        Retries::default().with_retries(1).with_rnr_retries(Some(2)),
        built
    );
}

#[test]
fn errors_keep_their_cause_through_conversions() {
    let failure = Failure::from(Cause::RemoteAccess);
    assert!(
        matches!(Error::from(failure), Error::RequestFailed { failure: kept, .. } if kept == failure)
    );

    let listener = rdma::net::Listener::bind("127.0.0.1:0").unwrap();
    let taken = io::Error::from(rdma::net::Listener::bind(listener.local_addr()).unwrap_err());
    assert!(taken.get_ref().unwrap().is::<Error>());
    let address = listener.local_addr();
    drop(listener);
    let refused = io::Error::from(rdma::net::connect(address).unwrap_err());
    assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);
}
