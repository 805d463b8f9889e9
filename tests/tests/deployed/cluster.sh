#!/bin/sh
# Starts a Kubernetes cluster of one node, in a guest that has no network device, with the
# DaemonSet and a pod that its quota throttles.
# podman must have built the images `procfreq` and `busybox`.
set -eu
bin=$PWD/bin
manifest=$PWD/packaging/container/daemonset.yaml
image=$(sed -n 's/^ *image: //p' "$manifest")
mkdir -p /run/cluster/cni /root/.kube
cd /run/cluster
start() {
    program=$1
    shift
    systemd-run --quiet --unit="$program" --same-dir "$bin/$program" "$@"
}

# The kubelet refuses a loopback address as the node's.
busybox ip address add 192.0.2.1/32 dev lo
cat > cni/pods.conflist <<'END'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
]}
END
cat > /etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:latest"
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/cluster/cni"}
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}
END
systemctl restart containerd
podman tag procfreq "$image"
for name in "$image" localhost/busybox; do
    podman save "$name" | ctr --namespace k8s.io images import -
done

token=$(cat /proc/sys/kernel/random/uuid)
echo "$token,admin,admin,system:masters" > tokens.csv
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
config=/root/.kube/config
cat > $config <<END
apiVersion: v1
kind: Config
clusters: [{name: guest, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $PWD/apiserver.crt}}]
users: [{name: admin, user: {token: $token}}]
contexts: [{name: guest, context: {cluster: guest, user: admin}}]
current-context: guest
END
cat > kubelet.yaml <<'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 192.0.2.1
cgroupDriver: systemd
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END

start etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 \
    --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 \
    --advertise-address=192.0.2.1 --cert-dir=. --token-auth-file=tokens.csv \
    --service-cluster-ip-range=203.0.113.0/24 --service-account-issuer=https://guest \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --kubelet-preferred-address-types=InternalIP --enable-priority-and-fairness=false \
    --watch-cache=false --disable-admission-plugins=ServiceAccount
for _ in $(seq 100); do
    sleep 3
    if kubectl --kubeconfig=$config get --raw /readyz; then break; fi
done
alone="--kubeconfig=$config --leader-elect=false --secure-port=0"
# shellcheck disable=SC2086
start kube-controller-manager $alone --controllers=daemonset
# shellcheck disable=SC2086
start kube-scheduler $alone

# The objects come before the kubelet, whose start leaves an emulated API server little time.
kubectl --kubeconfig=$config create --validate=false -f - <<'END'
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: v1
kind: Pod
metadata: {name: web-0, namespace: shop}
spec:
  tolerations: [{operator: Exists}]
  containers:
    - name: web
      image: localhost/busybox
      imagePullPolicy: Never
      command: [/busybox, sha256sum, /dev/zero]
      resources: {limits: {cpu: 100m}}
END
kubectl --kubeconfig=$config create -f "$manifest"
start kubelet --kubeconfig=$config --config=kubelet.yaml --node-ip=192.0.2.1
