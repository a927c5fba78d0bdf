//! Each way to fail has its own error, and gives the queue pair and its receives back.

use std::thread;
use std::time::Duration;

use rdma::cm::{self, Incoming, Outgoing};
use rdma::cm::{MAX_ACCEPT_DATA, MAX_REJECT_DATA, MAX_REQUEST_DATA};
use rdma::mtu::PathMtu;
use rdma::{Error, Retries};

use crate::rig::*;

fn failure_of(outgoing: Outgoing, data: &[u8]) -> Error {
    let mut end = End::new();
    let qp = end.with_receive(outgoing.init(end.queue_pair()));
    end.recover(outgoing.establish(qp, data).unwrap_err())
}

/// The client's error when the server does this, and the server's result.
fn when_the_server<T>(acts: impl FnOnce(Incoming) -> T) -> (Error, T) {
    meet(
        &mut listen(IPV4),
        |outgoing| failure_of(outgoing, &[]),
        acts,
    )
}

#[test]
fn a_port_with_no_listener_is_named() {
    for address in ["192.0.2.1:9", "[2001:db8::1]:9"] {
        let error = failure_of(connect(address, PATIENCE).unwrap(), &[]);
        assert!(matches!(error, Error::NoListener { .. }), "{error:?}");
        assert_says(error, &["nothing listens at", address]);
    }
}

#[test]
fn a_rejection_carries_text_or_bytes() {
    let (error, ()) = when_the_server(|incoming| incoming.reject("wrong password").unwrap());
    assert!(matches!(&error, Error::Rejected { reason, .. } if reason == "wrong password"));
    assert_says(error, &["rejected", "wrong password"]);

    let bytes: Vec<u8> = (0..=u8::MAX).rev().take(MAX_REJECT_DATA).collect();
    let (error, ()) = when_the_server(|incoming| incoming.reject(&bytes).unwrap());
    assert!(matches!(error, Error::Rejected { data, .. } if data == bytes));
}

#[test]
fn dropping_a_request_rejects_it() {
    assert_says(
        when_the_server(drop).0,
        &["rejected", "dropped the request"],
    );
}

#[test]
fn a_server_that_does_not_accept_times_out_and_is_not_troubled_later() {
    let (end, mut listener) = (End::new(), listen(IPV4));
    let error = failure_of(dial_briefly(&listener), &[]);
    assert!(
        matches!(error, Error::TimedOut { timeout: BRIEF, .. }),
        "{error:?}"
    );
    assert_says(error, &["no answer within 300ms"]);

    // The withdrawn request is passed over, unless the withdrawal is still on its way.
    while let Some(stale) = listener.accept_timeout(BRIEF).unwrap() {
        stale.establish(end.queue_pair(), &[]).unwrap_err();
    }
    join(&mut listener, end.queue_pair(), end.queue_pair());
}

#[test]
fn a_client_that_gives_up_after_it_was_heard_is_reported_as_gone() {
    let (mut end, mut listener) = (End::new(), listen(IPV4));
    let heard_in_time = (0..ATTEMPTS).find_map(|_| {
        let (outgoing, qp) = (dial_briefly(&listener), end.queue_pair());
        let client = thread::spawn(|| outgoing.establish(qp, &[]).unwrap_err());
        let incoming = listener.accept_timeout(BRIEF).unwrap();
        assert_says(client.join().unwrap(), &["no answer"]);
        incoming
    });
    let incoming = heard_in_time.unwrap();
    let qp = end.with_receive(incoming.init(end.queue_pair()));
    let error = end.recover(incoming.establish(qp, &[]).unwrap_err());
    assert!(matches!(error, Error::Disconnected { .. }), "{error:?}");
}

#[test]
fn a_machine_that_does_not_answer_times_out() {
    // The guest's link leads nowhere.
    for timeout in [Duration::ZERO, BRIEF] {
        let error = connect("192.0.2.99:7471", timeout).unwrap_err();
        assert!(matches!(error, Error::TimedOut { .. }), "{error:?}");
    }
}

#[test]
fn private_data_above_each_limit_is_refused_with_that_limit() {
    #[track_caller]
    fn assert_one_over(error: Error, expected: usize) {
        let Error::DataTooLong { length, limit, .. } = error else {
            panic!("{error:?}");
        };
        assert_eq!((length, limit), (expected + 1, expected));
    }
    let mut listener = listen(IPV4);
    assert_one_over(failure_of(dial(&listener), &[1; MAX_REQUEST_DATA + 1]), 56);
    assert!(listener.accept_timeout(Duration::ZERO).unwrap().is_none());

    let mut end = End::new();
    let (told, error) = when_the_server(|incoming| {
        let qp = end.with_receive(incoming.init(end.queue_pair()));
        end.recover(
            incoming
                .establish(qp, &[1; MAX_ACCEPT_DATA + 1])
                .unwrap_err(),
        )
    });
    assert_one_over(error, 196);
    assert_says(told, &["rejected", "197 bytes"]);

    let (told, result) = when_the_server(|incoming| incoming.reject([1; MAX_REJECT_DATA + 1]));
    assert_one_over(result.unwrap_err(), 148);
    assert!(matches!(told, Error::Rejected { .. }), "{told:?}");
}

#[test]
fn an_mtu_below_the_routes_is_refused_at_either_end_and_the_client_is_told() {
    let end = End::new();
    let local = end.pd.device().port(1).unwrap().address().unwrap();
    let local = local.with_mtu(PathMtu::Mtu1024).unwrap();
    let narrow = || end.queue_pair().init(&local).unwrap();
    let phrases = ["path MTU is 1024", "route has 4096"];
    assert_says(
        dial(&listen(IPV4)).establish(narrow(), &[]).unwrap_err(),
        &phrases,
    );
    let (told, refused) = when_the_server(|incoming| incoming.establish(narrow(), &[]));
    assert_says(refused.unwrap_err(), &phrases);
    assert_says(told, &phrases);
}

#[test]
fn bad_retries_and_an_aborted_queue_pair_are_refused_before_the_server_hears() {
    let (end, mut listener) = (End::new(), listen(IPV4));
    let retries = Retries::builder().retries(8).build();
    let refused = dial(&listener).establish_with(end.queue_pair(), &[], retries);
    assert_says(refused.unwrap_err(), &["retry count of 8"]);

    let outgoing = dial(&listener);
    let qp = outgoing.init(end.queue_pair()).unwrap();
    qp.abort_handle().abort().unwrap();
    assert_says(outgoing.establish(qp, &[]).unwrap_err(), &["aborted"]);
    assert!(listener.accept_timeout(Duration::ZERO).unwrap().is_none());
}

#[test]
fn an_address_that_is_taken_or_on_no_device_says_so() {
    let listener = listen(IPV4);
    let error = bind(listener.local_addr()).unwrap_err();
    assert!(matches!(error, Error::InUse { .. }), "{error:?}");
    let error = bind("192.0.2.99:0").unwrap_err();
    assert_says(error, &["no RDMA device has the address 192.0.2.99"]);
    // The guest has no default route.
    let error = connect("203.0.113.200:7471", PATIENCE).unwrap_err();
    assert!(matches!(error, Error::Unreachable { .. }), "{error:?}");
}

#[test]
fn a_second_listener_on_a_port_is_told_so_whichever_is_on_every_address() {
    let [one, any, any_of_both] = ["192.0.2.1", "0.0.0.0", "::"];
    for (first, second) in [
        (any, any),
        (any, one),
        (one, any),
        (any_of_both, one),
        (any, any_of_both),
    ] {
        let listener = bind((first, 0)).unwrap();
        let port = listener.local_addr().port();
        let error = bind((second, port)).unwrap_err();
        assert!(
            matches!(error, Error::InUse { .. }),
            "{first} then {second}: {error}"
        );
        assert_says(
            bind(("192.0.2.99", port)).unwrap_err(),
            &["no RDMA device has"],
        );
    }
}

#[test]
fn a_source_address_is_used_or_else_named_in_the_error() {
    let (end, mut listener) = (End::new(), listen(IPV4));
    let server = listener.local_addr();
    let from = |source: &str| {
        cm::connect_with(
            server,
            &crate::options().with_source(source.parse().unwrap()),
        )
    };
    assert_says(
        from("192.0.2.99").unwrap_err(),
        &["no RDMA device has the address 192.0.2.99"],
    );
    assert_says(from("2001:db8::1").unwrap_err(), &["different IP versions"]);

    let (outgoing, qp) = (from("192.0.2.1").unwrap(), end.queue_pair());
    let source = outgoing.local_addr();
    let client = thread::spawn(|| outgoing.establish(qp, &[]).unwrap());
    let (_qp, peer) = listener
        .accept()
        .unwrap()
        .establish(end.queue_pair(), &[])
        .unwrap();
    assert_eq!((peer.addr(), source.ip()), (source, server.ip()));
    client.join().unwrap();
}
