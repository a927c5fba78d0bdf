//! The chip flushes only when it is told to, which the library does unasked.

use rdma::rights::WriteOnly;
use rdma::{Cause, Completion, RecvCaps, RemoteSlice, SendCaps, SendRequest, WriteRequest};

use crate::{Connected, Host, Result};

const CHIPS: [&str; 2] = ["chip=hip08", "chip=hip09"];

/// The token, the cause, and how many buffers came back.
fn failure(completion: Completion) -> (u64, Option<Cause>, usize) {
    let cause = completion.outcome().err().map(|failure| failure.cause());
    (completion.token(), cause, completion.into_buffers().len())
}

/// Posts a WRITE that the peer refuses, with token 0, and two SENDs behind it.
fn provoke(host: &Host, qp: &mut Connected) -> Result {
    let nowhere = RemoteSlice::<WriteOnly>::from_parts(4096, 8, 0xbad)?;
    let mut batch = qp.batch();
    batch.post(WriteRequest::new(host.pd.buffer_from(b"lost")?, nowhere).token(0))?;
    for token in [1, 2] {
        batch.post(SendRequest::new(host.pd.buffer_from(b"behind")?).token(token))?;
    }
    batch.submit();
    Ok(())
}

#[test]
fn an_error_completion_is_followed_by_the_flush_of_both_queues() -> Result {
    for chip in CHIPS {
        let mut host = Host::new(chip)?;
        let (mut qp, _peer) = host.pair(SendCaps::default(), RecvCaps::default())?;
        qp.post_recv(host.pd.buffer(8)?, 3)?;
        provoke(&host, &mut qp)?;
        assert_eq!(failure(host.sent()?), (0, Some(Cause::RemoteAccess), 1));
        for token in [1, 2] {
            assert_eq!(failure(host.sent()?), (token, Some(Cause::Flushed), 1));
        }
        assert_eq!(failure(host.received()?), (3, Some(Cause::Flushed), 1));
    }
    Ok(())
}

/// Its only sign of the error is an interrupt, on which the kernel starts the flush.
#[test]
fn a_responder_that_fails_without_a_completion_is_flushed_too() -> Result {
    for chip in CHIPS {
        let mut host = Host::new(chip)?;
        let (mut qp, mut peer) = host.pair(SendCaps::default(), RecvCaps::default())?;
        for token in [3, 4] {
            peer.post_recv(host.pd.buffer(8)?, token)?;
            if token == 3 {
                provoke(&host, &mut qp)?;
            }
            assert_eq!(failure(host.received()?), (token, Some(Cause::Flushed), 1));
        }
    }
    Ok(())
}

#[test]
fn each_post_in_the_error_state_is_flushed() -> Result {
    for chip in CHIPS {
        let mut host = Host::new(chip)?;
        let (mut qp, _peer) = host.pair(SendCaps::default(), RecvCaps::default())?;
        qp.abort_handle().abort()?;
        for token in 0..3 {
            qp.post(SendRequest::new(host.pd.buffer_from(b"late")?).token(token))?;
            assert_eq!(failure(host.sent()?), (token, Some(Cause::Flushed), 1));
            qp.post_recv(host.pd.buffer(8)?, token)?;
            assert_eq!(failure(host.received()?), (token, Some(Cause::Flushed), 1));
        }
    }
    Ok(())
}

/// The kernel has no way to learn what was posted, and refuses the error state.
#[test]
fn without_doorbell_records_a_reset_gives_the_buffers_back() -> Result {
    let mut host = Host::new("qp-record=off")?;
    let (mut qp, _peer) = host.pair(SendCaps::default(), RecvCaps::default())?;
    let refusal = qp.abort_handle().abort().unwrap_err().to_string();
    assert!(refusal.contains("not support"), "{refusal}");
    provoke(&host, &mut qp)?;
    assert_eq!(failure(host.sent()?), (0, Some(Cause::RemoteAccess), 1));
    let _qp = qp.reset()?;
    for token in [1, 2] {
        assert_eq!(failure(host.sent()?), (token, Some(Cause::Cancelled), 1));
    }
    Ok(())
}
