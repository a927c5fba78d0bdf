//! `hello`, `kv_store` and `page_transfer` on a real kernel's Soft-RoCE.

mod support;

use support::{pair, run};

#[test]
fn hello_greets() {
    run("@hello rxe0").succeeded(&["hello over RDMA\n"]);
}

#[test]
fn kv_store_serves_a_hundred_connections() {
    run("@kv_store --loopback -d rxe0 -c 100 -n 10 --timeout 120").stored(100);
}

#[test]
fn page_transfer_checks_its_pages_and_reconnects() {
    let program = "@page_transfer -d rxe0 --timeout 120";
    let [server, client] = pair(program, &format!("{program} -n 20 --fail-every 5"));
    server.succeeded(&[]);
    client.transferred(320, 4);
}
