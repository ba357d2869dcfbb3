#!/usr/bin/env bash
# The first process of a one-node Kubernetes cluster, with a registry of its own.
# `start-cluster` runs it as the test account, from the checkout, in new namespaces.
#
# Usage: tests/host/node.sh EMPTY_DIRECTORY
# shellcheck disable=SC2317 # `await` calls functions by name.
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
# shellcheck source=tests/host/network.sh
source tests/host/network.sh

(($$ == 1)) || fail "this would change the machine's own mounts; use start-cluster"
exec 3>&1 >&2
echo >&3

PODS=10.244.0.0/24
VOLUMES=/var/lib/volumes
programs=$(kubernetes_directory)
images=$(registry_directory)
export PATH=$programs/conda/bin:$programs/debian/usr/bin:$PATH
export HOME=/run/containerd/node KUBECONFIG=$INSIDE/cluster/kubeconfig
declare -A daemons

daemon() {
    "$@" &>"/var/log/$1.log" 3>&- &
    daemons[$1]=$!
}

# Repeats CMD until it succeeds, or a daemon has ended.
await() {
    local name
    until "$@" &>/dev/null; do
        for name in "${!daemons[@]}"; do
            kill -0 "${daemons[$name]}" 2>/dev/null || fail "$name ended: $(tail -n 20 "/var/log/$name.log")"
        done
        ((SECONDS < 170)) || fail "gave up on $*: $(tail -n 5 /var/log/*.log)"
        sleep 0.2
    done
}

# Far cheaper to repeat than kubectl.
api() {
    curl --silent --fail --max-time 5 --cacert cert.pem --cert cert.pem --key key.pem "https://$NODE_ADDRESS:6443/$1"
}

mount_directories() {
    mount --bind "$1" /var/lib
    mount -t tmpfs -o mode=755 tmpfs /var/log
    mount -t tmpfs -o mode=755 tmpfs /run/containerd
    # The kubelet's mounts must reach the containers.
    mount --make-rshared /
    mkdir "$HOME"
    cd "$HOME"
}

route_pods() {
    sysctl --quiet net.ipv4.ip_forward=1
    nft --file - <<END
table ip pods {
    chain postrouting {
        type nat hook postrouting priority srcnat
        ip saddr $PODS oifname eth0 masquerade
    }
}
END
    mkdir cni
    jq --null-input --arg subnet "$PODS" '{cniVersion: "1.0.0", name: "pods", plugins: [
        {type: "bridge", isDefaultGateway: true, ipam: {type: "host-local", $subnet}}]}' >cni/pods.conflist
    echo "nameserver $GATEWAY" >resolv.conf
}

# One certificate is the authority, every server and the administrator.
make_credentials() {
    openssl ecparam -name prime256v1 -genkey -noout -out key.pem
    openssl req -x509 -key key.pem -out cert.pem -days 30 -subj /O=system:masters/CN=admin \
        -addext "subjectAltName=IP:$NODE_ADDRESS"
    cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: test
contexts:
- name: test
  context: {cluster: test, user: test}
clusters:
- name: test
  cluster:
    server: https://$NODE_ADDRESS:6443
    certificate-authority-data: $(base64 --wrap=0 cert.pem)
users:
- name: test
  user:
    client-certificate-data: $(base64 --wrap=0 cert.pem)
    client-key-data: $(base64 --wrap=0 key.pem)
END
}

start_api() {
    daemon etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380 --heartbeat-interval 20 --election-timeout 100
    # Without the plugin the node takes pods as soon as it has registered.
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_ADDRESS" \
        --tls-cert-file cert.pem --tls-private-key-file key.pem --client-ca-file cert.pem --authorization-mode RBAC \
        --kubelet-client-certificate cert.pem --kubelet-client-key key.pem --kubelet-preferred-address-types InternalIP \
        --service-account-key-file key.pem --service-account-signing-key-file key.pem \
        --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/24 \
        --allow-privileged --disable-admission-plugins TaintNodesByCondition
}

start_registry() {
    # What tests push ends with the cluster. Only blobs are never written again.
    mkdir -p /var/lib/registry/docker/registry/v2
    cp -r --symbolic-link "$images/docker/registry/v2/blobs" /var/lib/registry/docker/registry/v2
    cp -r "$images/docker/registry/v2/repositories" /var/lib/registry/docker/registry/v2
    cat >registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: "$NODE_ADDRESS:80"}
END
    daemon docker-registry serve registry.yaml
}

start_containerd() {
    local name
    for name in "$REGISTRY_NAME" docker.io; do
        mkdir -p "hosts/$name"
        printf 'server = "http://%s"\n[host."http://%s"]\n' "$REGISTRY_NAME" "$REGISTRY_NAME" >"hosts/$name/hosts.toml"
    done
    # An unprivileged account has no cgroups here, and can neither load a profile nor lower an OOM score.
    cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$REGISTRY_NAME/pause:latest"
netns_mounts_under_state_dir = true
disable_cgroup = true
disable_hugetlb_controller = true
disable_apparmor = true
restrict_oom_score_adj = true
registry.config_path = "$HOME/hosts"
cni.conf_dir = "$HOME/cni"
cni.bin_dir = "$programs/debian/usr/lib/cni"
END
    daemon containerd --config containerd.toml
}

pull_images() {
    local name
    for name in pause busybox base; do
        ctr --namespace k8s.io images pull --hosts-dir hosts "$REGISTRY_NAME/$name:latest" >/dev/null
    done
}

start_kubelet() {
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
resolvConf: $HOME/resolv.conf
volumePluginDir: $HOME/plugins
tlsCertFile: $HOME/cert.pem
tlsPrivateKeyFile: $HOME/key.pem
authentication: {x509: {clientCAFile: $HOME/cert.pem}}
# Tests start many pods at once.
registryPullQPS: 0
serializeImagePulls: false
# The machine's cgroups, swap, memory and disk are not the node's to manage.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
END
    daemon kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS"
}

start_controllers() {
    local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
    # A claim that loses a volume to another tries again only after the period.
    daemon kube-controller-manager "${common[@]}" --root-ca-file cert.pem --service-account-private-key-file key.pem \
        --flex-volume-plugin-dir plugins --pvclaimbinder-sync-period 1s --kube-api-qps 200 --kube-api-burst 200
    daemon kube-scheduler "${common[@]}"
}

create_objects() {
    local number
    # Open to all, as the volumes of kind and k3s are: fsGroup does not apply to a hostPath.
    install -d -m 777 "$VOLUMES"/{01..64}
    {
        echo '{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"}'
        for number in {01..64}; do
            cat <<END
{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume-$number"},
 "spec": {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "$VOLUMES/$number"}}}
END
        done
    } | kubectl create --validate=false --filename - >/dev/null
}

node_is_ready() {
    api api/v1/nodes/node | jq --exit-status 'any(.status.conditions[]; .type == "Ready" and .status == "True")
        and (.spec.taints | not)' | grep -q true
}

hostname node
mount_directories "$1"
make_credentials
wait_for_link
route_pods
start_api
start_registry
start_containerd
await curl --silent --fail "http://$NODE_ADDRESS/v2/"
await test -S /run/containerd/containerd.sock
pull_images 3>&- &
pulling=$!
await api readyz
start_kubelet
start_controllers
create_objects
await node_is_ready
await api api/v1/namespaces/default/serviceaccounts/default
await api api/v1/namespaces/default/configmaps/kube-root-ca.crt
wait "$pulling"
echo >&3

# Without one of them the cluster is of no use, and the next start-cluster should make a new one.
wait -n "${daemons[@]}" || true
fail "a daemon of the cluster ended: $(tail -n 5 /var/log/*.log)"
