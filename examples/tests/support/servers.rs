//! Checks of `kv_store` and `rdma_tunnel` that run on the software NIC and on a real kernel.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{fs, io, thread};

use super::{AS_NOBODY, listening, run, serve, start, start_after};

/// Four clients are stopped in the middle of their requests, and a fifth is served all the same.
pub fn kv_store_serves_around_stopped_clients(flags: &str) {
    let (_server, port) = serve(&format!("@kv_store {flags}"));
    let client = format!("@kv_store {flags} -p {port} 127.0.0.1");
    let mut stopped = [(); 4].map(|()| start(&format!("{client} -c 8 -n 1000000000")));
    for client in &mut stopped {
        client.until("has connected", |client| {
            let files = fs::read_dir(format!("/proc/{}/fd", client.id())).ok()?;
            let targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
            let sockets = targets.filter(|it| it.to_string_lossy().starts_with("socket:"));
            (sockets.count() >= 8).then_some(())
        });
    }
    let ids = stopped.each_ref().map(|client| client.id().to_string());
    let stop = std::process::Command::new("sh")
        .args(["-c", &format!("kill -STOP {}", ids.join(" "))])
        .status();
    assert!(stop.unwrap().success());
    run(&format!("{client} -c 16 -n 20")).stored(16);
}

/// A hundred connections at once, with both ends of the tunnel run by an ordinary user under the
/// default limits.
pub fn tunnel_carries_a_hundred_streams(flags: &str, rdma_host: &str, bytes: usize) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let end = |words: String| {
        let limits = "ulimit -l 8192; ulimit -n 1024";
        let (end, _script) = start_after(
            limits,
            AS_NOBODY,
            "rdma_tunnel",
            &format!("{flags} {words}"),
        );
        listening(end)
    };
    let (_exit, port) = end(format!(
        "exit {rdma_host}:0 {}",
        server.local_addr().unwrap()
    ));
    let (_entry, port) = end(format!("entry 127.0.0.1:0 {rdma_host}:{port}"));
    let connect = |_| {
        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let echo = server.accept().unwrap().0;
        thread::spawn(move || io::copy(&mut &echo, &mut &echo));
        client
    };
    let clients: Vec<_> = (0..100).map(connect).collect();
    for (number, mut client) in (0..).zip(&clients) {
        client.write_all(&vec![number; bytes]).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
    }
    for (number, mut client) in (0..).zip(&clients) {
        let mut echoed = Vec::new();
        client.read_to_end(&mut echoed).unwrap();
        assert!(echoed == vec![number; bytes]);
    }
}
