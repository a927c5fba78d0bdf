//! The methods that the public listeners and handshakes share. Each such type wraps a
//! [`Listener`](super::Listener) or a [`Handshake`](super::Handshake).

/// For every listener.
macro_rules! listener_methods {
    () => {
        /// Where it listens.
        #[doc(alias = "rdma_get_local_addr", alias = "rdma_get_src_port")]
        pub fn local_addr(&self) -> std::net::SocketAddr {
            self.0.local_addr()
        }

        /// Sets how long a client has to make its request, and again to confirm the connection. The
        /// default is 10 seconds.
        pub fn set_timeout(&mut self, timeout: std::time::Duration) {
            self.0.timeout = timeout;
        }
    };
}
pub(crate) use listener_methods;

/// For a `Listener` that blocks, and its `Incoming`. `$errors` says when it fails.
macro_rules! blocking_listener {
    ($errors:literal) => {
        impl Listener {
            $crate::connect::methods::listener_methods!();

            /// Waits for the next request. While the process is out of descriptors or memory,
            /// clients wait in the kernel's backlog, and this tries again every 50 milliseconds.
            ///
            /// # Errors
            #[doc = $errors]
            #[doc(alias = "rdma_get_request", alias = "RDMA_CM_EVENT_CONNECT_REQUEST")]
            pub fn accept(&mut self) -> $crate::Result<Incoming> {
                let incoming = self.accept_timeout(std::time::Duration::MAX)?;
                Ok(incoming.expect("the wait has no end"))
            }

            /// As [`accept`](Self::accept), but gives `None` after `timeout`. With
            /// `Duration::ZERO` it never blocks.
            ///
            /// # Errors
            /// As for [`accept`](Self::accept).
            pub fn accept_timeout(
                &mut self,
                timeout: std::time::Duration,
            ) -> $crate::Result<Option<Incoming>> {
                Ok($crate::connect::blocking::accept(&mut self.0, timeout)?.map(Incoming))
            }

            /// For an event loop of your own: when to call [`accept_timeout`](Self::accept_timeout)
            /// even if the descriptor is not readable. Ask again each time that call gives `None`.
            pub fn deadline(&self) -> Option<std::time::Instant> {
                self.0.deadline()
            }
        }

        /// Readable when [`accept_timeout`](Listener::accept_timeout) may have something to do.
        impl std::os::fd::AsFd for Listener {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(&self.0)
            }
        }

        impl std::os::fd::AsRawFd for Listener {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(&std::os::fd::AsFd::as_fd(self))
            }
        }
    };
}
pub(crate) use blocking_listener;

/// For every handshake. `$transport` is `T` with its `$generic` declaration, or a transport.
macro_rules! handshake_methods {
    ($transport:ident $(: $generic:path)?) => {
        /// The other end's socket address.
        #[doc(alias = "rdma_get_peer_addr")]
        pub fn peer_addr(&self) -> std::net::SocketAddr {
            self.0.peer_addr()
        }

        /// This end's socket address.
        pub fn local_addr(&self) -> std::net::SocketAddr {
            self.0.local_addr()
        }

        /// Binds a queue pair to the local address that reaches the peer, so that receives can be
        /// posted before the peer can send. To choose the address, the MTU or the traffic class
        /// yourself, call [`QueuePair::init`](crate::QueuePair::init) instead.
        ///
        /// # Errors
        /// No active port of the queue pair's device has an address that reaches the peer. The
        /// error holds the queue pair.
        pub fn init<$($transport: $generic,)? R: $crate::state::Receives>(
            &self,
            qp: $crate::QueuePair<$transport, $crate::state::Reset, R>,
        ) -> $crate::connect::Bound<$transport, R> {
            self.0.init(qp)
        }
    };
}
pub(crate) use handshake_methods;

/// For a handshake that blocks. `$limit` links to the most data that it carries.
macro_rules! blocking_methods {
    ($transport:ident $(: $generic:path, $reliable:path)?; $alias:literal, $limit:literal) => {
        $crate::connect::methods::handshake_methods!($transport $(: $generic)?);

        /// Connects the queue pair, with the smaller of the two ends' read depths, and gives the
        /// peer `data`. When it returns, the peer is ready to receive. A queue pair that is still
        /// in Reset goes through [`init`](Self::init) first.
        ///
        /// # Errors
        /// The peer [rejects](crate::Error::Rejected) the connection,
        /// [does not answer](crate::Error::TimedOut), [leaves](crate::Error::Disconnected) or speaks
        /// [another version](crate::Error::ProtocolVersion); `data` is
        #[doc = concat!("[longer](crate::Error::DataTooLong) than [`", $limit, "`];")]
        /// or the queue pairs do not suit each other. Over rdma_cm, also if
        /// [nothing listens](crate::Error::NoListener) at the server's address, the device
        /// [is removed](crate::Error::DeviceGone), or the queue pair's device, port or MTU is not
        /// the route's. The peer is told why. The error holds the queue pair, which has been reset:
        /// its receives arrive as cancelled.
        #[doc(alias = $alias)]
        pub fn establish<$($transport: $generic,)? S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<$transport, S, R>,
            data: &[u8],
        ) -> OrReset<Joined<$transport, S, R>, $transport, R> {
            blocking::establish(self.start(qp, data)?)
        }

        /// As [`establish`](Self::establish), with retry settings of your own. A peer that uses
        /// librdmacm takes on their retry counts; this library keeps its own.
        ///
        /// # Errors
        /// Also if a setting is out of range.
        pub fn establish_with<$($transport: $generic + $reliable,)? S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<$transport, S, R>,
            data: &[u8],
            retries: Retries,
        ) -> OrReset<Joined<$transport, S, R>, $transport, R> {
            blocking::establish(self.start_with(qp, data, retries)?)
        }

        /// As [`establish`](Self::establish), but returns at once, for an event loop of your own.
        ///
        /// # Errors
        /// Those of `establish` that show before the peer has heard anything.
        pub fn start<$($transport: $generic,)? S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<$transport, S, R>,
            data: &[u8],
        ) -> OrReset<Establishing<$transport, S, R>, $transport, R> {
            Establishing::start(self.0, qp, data, Retries::default())
        }

        /// As [`start`](Self::start), with retry settings of your own.
        ///
        /// # Errors
        /// Also if a setting is out of range.
        pub fn start_with<$($transport: $generic + $reliable,)? S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<$transport, S, R>,
            data: &[u8],
            retries: Retries,
        ) -> OrReset<Establishing<$transport, S, R>, $transport, R> {
            Establishing::start(self.0, qp, data, retries)
        }
    };
}
pub(crate) use blocking_methods;

/// For a request that came by TCP.
macro_rules! tcp_request_methods {
    () => {
        /// What the client gave to its `establish`.
        pub fn data(&self) -> &[u8] {
            self.0.data()
        }

        /// Turns the client down, and never waits. The client's error is
        /// [`Rejected`](crate::Error::Rejected), with `reason`.
        ///
        /// # Errors
        /// `reason` is longer than [`MAX_DATA`](crate::net::MAX_DATA), or the client has left. It
        /// gets no connection in either case.
        pub fn reject(self, reason: &str) -> $crate::Result<()> {
            self.0.reject(reason.as_bytes())
        }
    };
}
pub(crate) use tcp_request_methods;

/// For a request that came by rdma_cm.
macro_rules! cm_request_methods {
    () => {
        /// What the client gave to its `establish`, padded with zeros to
        /// [`MAX_REQUEST_DATA`](crate::cm::MAX_REQUEST_DATA).
        #[doc(alias = "private_data")]
        pub fn data(&self) -> &[u8] {
            self.0.data()
        }

        /// Turns the client down, and never waits. The client's error is
        /// [`Rejected`](crate::Error::Rejected), with `reason`, which can be text or bytes.
        ///
        /// # Errors
        /// `reason` is longer than [`MAX_REJECT_DATA`](crate::cm::MAX_REJECT_DATA), or the client
        /// has left. It gets no connection in either case.
        #[doc(alias = "rdma_reject")]
        pub fn reject(self, reason: impl AsRef<[u8]>) -> $crate::Result<()> {
            self.0.reject(reason.as_ref())
        }
    };
}
pub(crate) use cm_request_methods;

/// For either end of a handshake over rdma_cm.
macro_rules! route_methods {
    () => {
        /// The device that reaches the peer, on which the queue pair must be: the one in the
        /// [options](crate::cm::Options), or else a new opening of
        /// [`device_name`](Self::device_name).
        ///
        /// # Errors
        /// As for [`Device::open`](crate::Device::open).
        pub fn device(&self) -> $crate::Result<$crate::Device> {
            self.0.route().expect("rdma_cm has a route").device()
        }

        /// The name of the device that reaches the peer.
        pub fn device_name(&self) -> &str {
            self.0.device_name().expect("rdma_cm has a route")
        }

        /// The [port](crate::Device::port) of that device that reaches the peer.
        pub fn port_number(&self) -> u8 {
            self.0.route().expect("rdma_cm has a route").port
        }
    };
}
pub(crate) use route_methods;
