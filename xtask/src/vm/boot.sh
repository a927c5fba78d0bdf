# Gives the guest a Soft-RoCE device, runs the job and powers off.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
echo '127.0.0.1 localhost
::1 localhost' >/etc/hosts

# GID 0 is link-local, GID 1 is the IPv4 address and GID 2 the IPv6 address. The link is wide
# enough for every path MTU, and leads nowhere.
ip -batch - <<END
link set lo up
link add rdma0 mtu 9000 type veth peer name rdma0-peer mtu 9000
link set rdma0-peer addrgenmode none
link set rdma0-peer up
link set rdma0 up
address add 192.0.2.1/24 dev rdma0
address add 2001:db8::1/64 dev rdma0 nodad
END
rdma link add rxe0 type rxe netdev rdma0
echo 4 >/proc/sys/vm/nr_hugepages
# On an installed system udev does this.
chmod 666 /dev/infiniband/*

exec 3>/dev/ttyS1
stty -opost <&3
status=0
sh /run/job.sh </dev/null >&3 2>&3 3>&- || status=$?
# stty waits until the output has left.
stty -opost <&3
echo $status >/dev/ttyS2
/run/busybox poweroff -f
