//! Going fast: attached ranges, batches and a full pipeline.

use crate::Result;
use crate::host::connected_hosts;
use rdma::{WriteRequest, rights::WriteOnly};

// ANCHOR: sizes
const PAGE: usize = 1024;
const PAGES: usize = 256;
const BATCH: usize = 16;
// ANCHOR_END: sizes

pub fn run(name: &str) -> Result {
    let [(mut client, mut to_server), (server, _to_client)] = connected_hosts(name)?;

    // ANCHOR: prepare
    let bytes: Vec<u8> = (0..=250).cycle().take(PAGES * PAGE).collect();
    let source = client.pd.register(bytes)?.share();
    let pages = to_server.attach(&source)?;

    let target = server.pd.buffer(PAGES * PAGE)?.expose(WriteOnly)?;
    let remote = target.remote();
    // ANCHOR_END: prepare

    // ANCHOR: pump
    let (mut posted, mut done, mut doorbells) = (0, 0, 0);
    while done < PAGES {
        while posted < PAGES && to_server.send_room() >= BATCH {
            let mut batch = to_server.batch();
            for page in (posted..PAGES).take(BATCH) {
                let from = pages.range(page * PAGE, PAGE)?;
                batch
                    .post(WriteRequest::new(from, remote.slice(page * PAGE, PAGE)?))?;
            }
            posted += batch.submit();
            doorbells += 1;
        }

        // Sleep for the first completion, then take whatever else is there.
        for completion in std::iter::once(client.wait()?).chain(client.cq.poll()) {
            completion.outcome()?;
            done += 1;
        }
    }
    println!("{done} pages took {doorbells} doorbells");
    println!("they arrived intact: {}", target.revoke()?[..] == source[..]);
    // ANCHOR_END: pump
    Ok(())
}
