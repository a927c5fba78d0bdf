//! A server that runs out of descriptors, or of room for completions.

use std::fs::File;
use std::os::fd::AsFd;
use std::pin::pin;
use std::process::Command;
use std::time::{Duration, Instant};

use rdma::cm::{Establishing, Progress};
use rdma::transport::Rc;
use rdma::{RecvCaps, SendCaps, net};

use crate::rig::*;

const SHORTAGE: Duration = Duration::from_millis(300);

/// Runs the calling test in a process of its own, since the limit on descriptors is a process's.
fn with_few_descriptors(test: impl FnOnce()) {
    if std::env::var_os("FEW_DESCRIPTORS").is_some() {
        return test();
    }
    let output = Command::new("sh")
        .args(["-c", "ulimit -n 128 && exec \"$0\" --exact \"$1\""])
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("FEW_DESCRIPTORS", "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
}

fn take_every_descriptor() -> Vec<File> {
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

/// Advances a client until `is_heard`.
fn make_request(
    mut client: Establishing<Rc>,
    mut is_heard: impl FnMut() -> bool,
) -> Establishing<Rc> {
    let start = Instant::now();
    loop {
        let Progress::Pending(pending) = client.advance().unwrap() else {
            panic!("nobody accepted it");
        };
        if is_heard() {
            return pending;
        }
        assert!(start.elapsed() < PATIENCE);
        is_readable(&pending, Duration::from_millis(10));
        client = pending;
    }
}

fn finish(mut client: Establishing<Rc>) {
    while let Progress::Pending(pending) = client.advance().unwrap() {
        is_readable(&pending, PATIENCE);
        client = pending;
    }
}

macro_rules! outlasts_a_shortage {
    ($listener:ident, $outgoing:expr) => {
        let end = End::new();
        let client = $outgoing.start(end.queue_pair(), b"patient").unwrap();
        let client = make_request(client, || is_readable(&$listener, Duration::ZERO));
        let mut taken = take_every_descriptor();
        assert!($listener.accept_timeout(SHORTAGE).unwrap().is_none());
        // An event loop would spin if the waiting client kept it readable.
        assert!(!is_readable($listener.as_fd(), Duration::ZERO));
        assert!($listener.deadline().is_some());

        // Accepting may need several, and must lose nothing at any of its steps.
        let incoming = loop {
            taken.pop().unwrap();
            if let Some(incoming) = $listener.accept_timeout(Duration::ZERO).unwrap() {
                break incoming;
            }
        };
        drop(taken);
        assert!(incoming.data().starts_with(b"patient"));
        let client = std::thread::spawn(|| finish(client));
        let _connected = incoming.establish(end.queue_pair(), b"").unwrap();
        client.join().unwrap();
        assert!($listener.accept_timeout(Duration::ZERO).unwrap().is_none());
        assert_eq!($listener.deadline(), None);
    };
}

#[test]
fn a_tcp_listener_outlasts_a_lack_of_descriptors_and_keeps_its_client() {
    with_few_descriptors(|| {
        let mut listener = net::Listener::bind("127.0.0.1:0").unwrap();
        listener.set_timeout(PATIENCE);
        outlasts_a_shortage!(
            listener,
            net::connect_timeout(listener.local_addr(), PATIENCE).unwrap()
        );
    });
}

#[test]
fn a_cm_listener_outlasts_a_lack_of_descriptors_and_keeps_its_client() {
    with_few_descriptors(|| {
        let mut listener = listen(IPV4);
        outlasts_a_shortage!(listener, dial(&listener));
    });
}

/// `accept` must neither end nor spin while there are no descriptors, and must succeed afterwards.
async fn accept_after_a_shortage<I>(accept: impl Future<Output = rdma::Result<I>>) -> I {
    let (taken, mut accept, mut polls) = (take_every_descriptor(), pin!(accept), 0);
    let counted = std::future::poll_fn(|context| {
        polls += 1;
        accept.as_mut().poll(context)
    });
    assert!(tokio::time::timeout(SHORTAGE, counted).await.is_err());
    assert!(polls <= 16, "it was woken {polls} times");
    drop(taken);
    tokio::time::timeout(PATIENCE, accept)
        .await
        .unwrap()
        .unwrap()
}

#[test]
fn async_listeners_wait_out_a_lack_of_descriptors_without_spinning() {
    with_few_descriptors(|| {
        block_on(async {
            let end = End::new();
            let mut listener = rdma::tokio::Listener::bind("127.0.0.1:0").await.unwrap();
            let outgoing = net::connect(listener.local_addr()).unwrap();
            let _client = make_request(outgoing.start(end.queue_pair(), b"tcp").unwrap(), || true);
            assert_eq!(
                accept_after_a_shortage(listener.accept()).await.data(),
                b"tcp"
            );

            let mut listener = rdma::tokio::cm::Listener::bind_with(IPV4, &crate::options())
                .await
                .unwrap();
            let outgoing = connect(listener.local_addr(), PATIENCE).unwrap();
            // The request goes out once the path has been found.
            let client = outgoing.start(end.queue_pair(), b"cm").unwrap();
            let start = Instant::now();
            let _client = make_request(client, || start.elapsed() > SHORTAGE);
            assert!(
                accept_after_a_shortage(listener.accept())
                    .await
                    .data()
                    .starts_with(b"cm")
            );
        });
    });
}

#[test]
fn a_client_hears_that_the_servers_completion_queue_is_full_when_its_request_is_dropped() {
    let end = End::new();
    let cq = end.pd.device().completion_queue(8).unwrap();
    let builder = end
        .pd
        .queue_pair::<Rc>()
        .send(&cq, SendCaps::builder().depth(512).build());
    let builder = builder.recv(&cq, RecvCaps::default());
    let phrases = ["rejected", "needs room for", "the completion queue has"];

    let serve = |incoming: rdma::cm::Incoming| {
        let qp = builder.create()?;
        rdma::Result::<_>::Ok(incoming.establish(qp, b"")?)
    };
    let (told, result) = meet(
        &mut listen(IPV4),
        |to| to.establish(end.queue_pair(), b""),
        serve,
    );
    assert_says(result.unwrap_err(), &phrases[1..]);
    assert_says(told.unwrap_err(), &phrases);

    let mut listener = net::Listener::bind("127.0.0.1:0").unwrap();
    // A failure from before the request has nothing to do with it.
    for (fails_first, phrases) in [(false, &phrases[..]), (true, &["dropped the request"])] {
        let outgoing = net::connect_timeout(listener.local_addr(), PATIENCE).unwrap();
        let qp = end.queue_pair();
        let client = std::thread::spawn(|| outgoing.establish(qp, b"").unwrap_err());
        assert!(!fails_first || builder.create().is_err());
        let incoming = listener.accept().unwrap();
        assert!(fails_first || builder.create().is_err());
        drop(incoming);
        assert_says(client.join().unwrap(), phrases);
    }
}
