//! Looking up names without blocking the runtime.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use super::unblock;
use crate::connect;
use crate::types::error::Result;

/// A socket address in the forms that [`std::net::ToSocketAddrs`] takes: an address or a slice of
/// them, `"host:port"`, or a host and a port as a tuple.
pub trait ToSocketAddrs: Own + Send {}

pub(crate) trait Own {
    /// The same, for another thread to look up.
    fn own(&self) -> Owned;
}

pub enum Owned {
    Known(Vec<SocketAddr>),
    Text(String),
    Host(String, u16),
}

pub(super) async fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    match address.own() {
        Owned::Known(addresses) => Ok(addresses),
        Owned::Text(text) => unblock(move || connect::resolve(text)).await,
        Owned::Host(host, port) => unblock(move || connect::resolve((host, port))).await,
    }
}

macro_rules! forms {
    ($($($form:ty),* => |$value:ident| $owned:expr;)*) => {$($(
        impl ToSocketAddrs for $form {}

        impl Own for $form {
            fn own(&self) -> Owned {
                let $value = self;
                $owned
            }
        }
    )*)*};
}

forms! {
    SocketAddr => |one| Owned::Known(vec![*one]);
    SocketAddrV4, SocketAddrV6 => |one| Owned::Known(vec![(*one).into()]);
    (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) => |pair| Owned::Known(vec![(*pair).into()]);
    [SocketAddr] => |list| Owned::Known(list.to_vec());
    str, String => |text| match text.parse() {
        Ok(address) => Owned::Known(vec![address]),
        Err(_) => Owned::Text(text.to_owned()),
    };
    (&str, u16), (String, u16) => |pair| match pair.0.parse() {
        Ok(ip) => Owned::Known(vec![SocketAddr::new(ip, pair.1)]),
        Err(_) => Owned::Host(pair.0.to_owned(), pair.1),
    };
}

impl<A: ToSocketAddrs + Sync + ?Sized> ToSocketAddrs for &A {}

impl<A: Own + ?Sized> Own for &A {
    fn own(&self) -> Owned {
        (**self).own()
    }
}
