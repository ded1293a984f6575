#!/bin/sh
# Makes a guest a Kubernetes node. Its addresses are those that node.rs forwards.
set -eu

if [ "$#" -eq 0 ]; then
    # runc cannot pivot away from the initial root, but can from a bind mount of it.
    mkdir /new
    mount --rbind / /new
    cd /new
    mount --move . /
    exec chroot . sh /node/node.sh moved
fi

export PATH="$PATH:/sbin"
mount --make-rshared /
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t securityfs securityfs /sys/kernel/security
swapoff "$(awk 'NR == 2 { print $1 }' /proc/swaps)"
hostname node-1
echo 00000000000000000000000000000001 >/etc/machine-id
: >/etc/resolv.conf
mkdir -p /scratch/var /var /etc/cni/net.d /etc/apparmor.d/tunables/xdg-user-dirs.d
mount --bind /scratch/var /var
ln -s /run /var/run

ip address add 10.0.2.15/25 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
# QEMU takes the pods to be on its own link.
echo 1 >/proc/sys/net/ipv4/conf/eth0/proxy_arp
echo 0 >/proc/sys/net/ipv4/neigh/eth0/proxy_delay

cat >/etc/cni/net.d/pods.conf <<'EOF'
{
  "cniVersion": "1.0.0", "name": "pods", "type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.0.2.128/27", "routes": [{"dst": "0.0.0.0/0"}]}
}
EOF
cat >/node/containerd.toml <<'EOF'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:test"
# Under emulation, a shim can take longer than the usual few seconds.
[timeouts]
"io.containerd.timeout.shim.cleanup" = "60s"
"io.containerd.timeout.shim.load" = "60s"
"io.containerd.timeout.task.state" = "60s"
EOF
cat >/node/kubelet.yaml <<'EOF'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
EOF

containerd --config /node/containerd.toml --log-level warn &
until ctr version >/dev/null 2>&1; do
    kill -0 $!
    sleep 1
done
for image in /node/images/*; do
    ctr --namespace k8s.io images import "$image"
done
exec kubelet --config /node/kubelet.yaml --kubeconfig /node/kubeconfig --node-ip 10.0.2.15
