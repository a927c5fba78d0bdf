//! Safety rests on these methods, which a bound on a public trait must not reach.

fn reach(region: &impl rdma::Attachable, owner: impl rdma::Owner, source: impl rdma::Source) {
    region.attach_in(1);
    owner.into_storage();
    source.into_buffers();
}

fn take_apart(request: impl rdma::Request<rdma::transport::Rc>) {
    request.split();
}

fn main() {}
