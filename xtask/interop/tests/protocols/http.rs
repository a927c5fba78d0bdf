//! HTTP/1 and HTTP/2, with hyper at both ends.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rdma::Device;
use rdma::tokio::{RdmaListener, RdmaStream, StreamOptions};
use std::net::SocketAddr;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

// ANCHOR: server
async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Incoming>> {
    Ok(Response::new(request.into_body()))
}

async fn serve_http1(listener: RdmaListener) -> std::io::Result<()> {
    loop {
        let (stream, _peer) = listener.accept().await?;
        let builder = server::conn::http1::Builder::new();
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service_fn(echo)));
    }
}
// ANCHOR_END: server

async fn serve_http2(listener: RdmaListener) -> std::io::Result<()> {
    loop {
        let (stream, _peer) = listener.accept().await?;
        let builder = server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service_fn(echo)));
    }
}

pub fn body(length: usize) -> Bytes {
    (0..length)
        .map(|at| (at * 31 + at / 251 + length) as u8)
        .collect()
}

fn request(length: usize) -> Result<Request<Full<Bytes>>> {
    Ok(Request::post("http://rdma/echo").body(Full::new(body(length)))?)
}

async fn check(response: Response<Incoming>, length: usize) -> Result {
    assert!(response.status().is_success());
    assert!(response.into_body().collect().await?.to_bytes() == body(length));
    Ok(())
}

/// Bodies of each length go there and back: one after another in HTTP/1, and together in HTTP/2.
pub async fn exchange(
    [client, server]: &[Device; 2],
    address: SocketAddr,
    options: StreamOptions,
    lengths: &[usize],
) -> Result {
    let listen = async || -> Result<_> {
        let listener = RdmaListener::bind_with(server, address, options).await?;
        let stream = RdmaStream::connect_with(client, listener.local_addr(), options).await?;
        Ok((listener, TokioIo::new(stream)))
    };

    let (listener, stream) = listen().await?;
    tokio::spawn(serve_http1(listener));
    let (mut sender, connection) = client::conn::http1::handshake(stream).await?;
    let connection = tokio::spawn(connection);
    for &length in lengths {
        sender.ready().await?;
        check(sender.send_request(request(length)?).await?, length).await?;
    }
    drop(sender);
    connection.await??;

    let (listener, stream) = listen().await?;
    tokio::spawn(serve_http2(listener));
    let (sender, connection) = client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
    tokio::spawn(connection);
    let mut calls = tokio::task::JoinSet::new();
    for &length in lengths {
        let mut sender = sender.clone();
        calls.spawn(
            async move { check(sender.send_request(request(length)?).await?, length).await },
        );
    }
    calls.join_all().await.into_iter().collect()
}
