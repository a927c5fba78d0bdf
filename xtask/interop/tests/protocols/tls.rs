//! TLS, with rustls at both ends.

use rdma::Device;
use rdma::tokio::{RdmaListener, RdmaStream};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::http::{Result, body};

pub async fn exchange([client, server]: &[Device; 2]) -> Result {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let (certificate, key) = (made.cert.der(), made.signing_key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    #[allow(
        deprecated,
        reason = "ring builds far sooner than the default provider"
    )]
    let provider = Arc::new(ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider.clone());
    let config = config
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let config = ServerConfig::builder_with_provider(provider);
    let config = config
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let config = config.with_single_cert(
        vec![certificate.clone()],
        PrivatePkcs8KeyDer::from(key).into(),
    )?;
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let listener = RdmaListener::bind(server, "127.0.0.1:0").await?;
    let (address, bytes) = (listener.local_addr(), body(1_000_003));
    let reverse = async {
        let mut stream = acceptor.accept(listener.accept().await?.0).await?;
        let mut read = Vec::new();
        stream.read_to_end(&mut read).await?;
        read.reverse();
        stream.write_all(&read).await?;
        Result::Ok(stream.shutdown().await?)
    };
    let ask = async {
        // ANCHOR: tls
        let stream = RdmaStream::connect(client, address).await?;
        let mut stream = connector.connect("localhost".try_into()?, stream).await?;
        // ANCHOR_END: tls
        stream.write_all(&bytes).await?;
        stream.shutdown().await?;
        let mut read = Vec::new();
        stream.read_to_end(&mut read).await?;
        Result::Ok(read)
    };
    let ((), reversed) = tokio::try_join!(reverse, ask)?;
    assert!(reversed.iter().rev().eq(&bytes));
    Ok(())
}
