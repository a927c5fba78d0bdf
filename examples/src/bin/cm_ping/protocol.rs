//! One ping, as `rping` has it.
//!
//! ```text
//! client                          server
//!    | -- where the ping is -------> |
//!    | <===================== READ = |
//!    | <------------------- go on -- |
//!    | -- where the echo goes -----> |
//!    | <==================== WRITE = |   up to the text's closing zero
//!    | <------------------- go on -- |
//! ```

use crate::link::{Link, MESSAGE_BYTES, PeerLeft};
use crate::options::Options;
use anyhow::{Result, ensure};
use rdma::rights::{ReadOnly, Rights, WriteOnly};
use rdma::{ReadRequest, RemoteSlice, WriteRequest};
use std::io::{self, Write};

/// Only its length matters.
const GO_ON: [u8; MESSAGE_BYTES] = [0; MESSAGE_BYTES];

/// The client's part.
pub fn ping(link: &mut Link, options: &Options) -> Result<()> {
    let source = link.buffer(options.size)?.expose(ReadOnly)?;
    let sink = link.buffer(options.size)?.expose(WriteOnly)?;
    let mut echo = vec![0; options.size];
    for number in (0..).take_while(|&number| options.count == 0 || number < options.count) {
        let text = text(number, options.size);
        source.copy_in(0, &text)?;
        link.send(encode(source.remote()))?;
        link.receive()?;
        link.send(encode(sink.remote()))?;
        link.receive()?;
        sink.copy_out(0, &mut echo)?;
        inspect("ping data", number, &echo, options)?;
    }
    Ok(())
}

/// The server's part. It says how many pings there were.
pub fn echo(link: &mut Link, options: &Options) -> Result<u64> {
    let (mut buffer, mut number) = (link.buffer(options.size)?, 0);
    loop {
        let source: RemoteSlice<ReadOnly> = match link.receive() {
            Err(error) if error.is::<PeerLeft>() => return Ok(number),
            message => decode(message?)?,
        };
        ensure!(
            source.len() <= options.size,
            "the client's pings have {} bytes, and this server takes {} (give both the same -S)",
            source.len(),
            options.size
        );
        buffer = link.transfer(ReadRequest::new(buffer, source))?;
        inspect("server ping data", number, &buffer, options)?;
        link.send(GO_ON)?;

        let sink: RemoteSlice<WriteOnly> = decode(link.receive()?)?;
        buffer.set_len(buffer.len().min(before_zero(&buffer).len() + 1))?;
        buffer = link.transfer(WriteRequest::new(buffer, sink))?;
        link.send(GO_ON)?;
        number += 1;
    }
}

/// A heading, then the characters from `A` to `z` over and over, starting one later each time.
fn text(number: u64, size: usize) -> Vec<u8> {
    let alphabet = b'A'..=b'z';
    let start = (number % alphabet.len() as u64) as usize;
    let heading = format!("rdma-ping-{number}: ").into_bytes();
    let endless = heading.into_iter().chain(alphabet.cycle().skip(start));
    endless.take(size.saturating_sub(1)).chain([0]).collect()
}

fn inspect(label: &str, number: u64, bytes: &[u8], options: &Options) -> Result<()> {
    ensure!(
        !options.validate || bytes == text(number, bytes.len()),
        "data mismatch in ping {number}"
    );
    if options.verbose {
        // The peer chose these bytes, and must not command the terminal.
        let text =
            String::from_utf8_lossy(before_zero(bytes)).replace(char::is_control, "\u{fffd}");
        writeln!(io::stdout(), "{label}: {text}")?;
    }
    Ok(())
}

fn before_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Big-endian: 64 bits of address, 32 of key and 32 of length.
fn encode<R: Rights>(slice: RemoteSlice<R>) -> [u8; MESSAGE_BYTES] {
    let (address, key) = (u128::from(slice.address()), u128::from(slice.key()));
    (address << 64 | key << 32 | slice.len() as u128).to_be_bytes()
}

fn decode<R: Rights>(message: [u8; MESSAGE_BYTES]) -> Result<RemoteSlice<R>> {
    let bits = u128::from_be_bytes(message);
    let (address, key, length) = ((bits >> 64) as u64, (bits >> 32) as u32, bits as u32);
    Ok(RemoteSlice::from_parts(address, length.into(), key)?)
}
