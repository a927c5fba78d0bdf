//! What a chip lacks is refused by name.

use std::fmt::Display;

use rdma::mtu::PathMtu;
use rdma::transport::{Rc, Transport, Uc, Ud};
use rdma::{PostErrorKind, RecvCaps, SendCaps, SendRequest};

use crate::{Host, Result, pattern, send_caps};

#[track_caller]
fn assert_refused<T>(result: std::result::Result<T, impl Display>, words: &[&str]) {
    let Err(error) = result else {
        panic!("it was accepted")
    };
    let message = error.to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

fn create<T: Transport>(options: &str, caps: SendCaps) -> Result {
    let host = Host::new(options)?;
    let builder = host.pd.queue_pair::<T>().send(&host.sends, caps);
    builder.recv(&host.receives, RecvCaps::default()).create()?;
    Ok(())
}

#[test]
fn neither_chip_has_uc() {
    for chip in ["chip=hip08", "chip=hip09"] {
        assert_refused(
            create::<Uc>(chip, SendCaps::default()),
            &["hns", "no UC", "use RC"],
        );
    }
}

#[test]
fn hip08_has_no_ud_and_no_address_handles() -> Result {
    assert_refused(
        create::<Ud>("chip=hip08", SendCaps::default()),
        &["HIP08", "no UD"],
    );
    let host = Host::new("chip=hip08")?;
    assert_refused(
        host.pd
            .address_handle(&host.local, host.local.port_address()),
        &["HIP08", "no UD"],
    );
    Ok(())
}

/// The kernel would lower the size and report success.
#[test]
fn more_inline_data_than_the_chip_takes_is_refused_with_the_limit() -> Result {
    for (chip, limit) in [("chip=hip08", 32), ("chip=hip09", 1024)] {
        create::<Rc>(chip, send_caps(1, limit))?;
        for asked in [limit + 1, u32::MAX as usize] {
            let words = ["inline", &asked.to_string(), &limit.to_string()];
            assert_refused(create::<Rc>(chip, send_caps(8, asked)), &words);
        }
    }
    Ok(())
}

#[test]
fn inline_data_must_fit_one_packet() -> Result {
    let mut host = Host::new("")?;
    host.local = host.local.with_mtu(PathMtu::Mtu256)?;
    let (mut sender, mut receiver) = host.pair(send_caps(1, 1024), RecvCaps::default())?;
    let message = pattern(0, 257);
    let error = sender.post(SendRequest::new(&message[..])).unwrap_err();
    assert!(matches!(
        error.kind(),
        PostErrorKind::InlineTooLong {
            length: 257,
            limit: 256,
            ..
        }
    ));
    receiver.post_recv(host.pd.buffer(256)?, 0)?;
    sender.post(SendRequest::new(&message[..256]))?;
    assert_eq!(host.delivered()?, message[..256]);
    Ok(())
}

#[test]
fn a_service_level_above_7_is_refused_with_the_limit() -> Result {
    let attempt = |connect: bool| -> Result {
        let mut host = Host::new("")?;
        host.local = host.local.with_service_level(8)?;
        if connect {
            host.pair(SendCaps::default(), RecvCaps::default())?;
        } else {
            host.pd
                .address_handle(&host.local, host.local.port_address())?;
        }
        Ok(())
    };
    assert_refused(attempt(false), &["service level", "8", "7"]);
    assert_refused(attempt(true), &["service level", "8", "7"]);
    Ok(())
}

#[test]
fn a_chip_that_cannot_exist_is_refused() {
    assert_refused(Host::new("link=ib"), &["link", "RoCE"]);
    assert_refused(Host::new("chip=hip08,direct-wqe"), &["direct-wqe", "HIP08"]);
    assert_refused(
        Host::new("linux=6.1,inline-receive=cqe"),
        &["inline-receive", "6.1"],
    );
    assert_refused(Host::new("chip=hip10"), &["chip", "hip08, hip09"]);
}
