#!/usr/bin/env bash
# Stands in for the parts that the test cluster lacks. Usage: controllers.sh FUNCTION NAMESPACE
set -eu
kubectl=(kubectl --namespace "$2")

# As kube-proxy would.
route_to_api() {
    local service node
    service=$(kubectl get service kubernetes --output='jsonpath={.spec.clusterIP}')
    node=$(kubectl get nodes --output='jsonpath={.items[0].status.addresses[0].address}')
    in-node nft -f - <<END
table ip services {
    chain in {
        type nat hook prerouting priority -100
        ip daddr $service tcp dport 443 dnat to $node:6443
    }
}
END
}

# It knows only a policy that allows nothing.
enforce_policies() {
    local closed
    while sleep 0.2; do
        closed=$("${kubectl[@]}" get networkpolicies,pods --output=json |
            jq --raw-output 'select(any(.items[]; .kind == "NetworkPolicy" and .spec.egress == null)) |
                .items[].status.podIP // empty | "ip saddr \(.) drop"')
        in-node nft -f - <<END
add table ip policies
delete table ip policies
table ip policies {
    chain in {
        type filter hook prerouting priority -200
        $closed
    }
}
END
    done
}

# As agent-sandbox's controller would.
make_pods_of_sandboxes() {
    kubectl create --filename=- <<END
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: sandboxes.agents.x-k8s.io }
spec:
  group: agents.x-k8s.io
  scope: Namespaced
  names: { kind: Sandbox, plural: sandboxes }
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
END
    kubectl wait --for=condition=Established crd/sandboxes.agents.x-k8s.io
    echo ready
    "${kubectl[@]}" get sandboxes --watch --output-watch-events --output=json |
        jq --unbuffered --compact-output 'select(.type == "ADDED").object |
            { apiVersion, kind, name: .metadata.name, uid: .metadata.uid } as $owner |
            .spec.podTemplate * { apiVersion: "v1", kind: "Pod", metadata: { name: $owner.name, ownerReferences: [$owner] } }' |
        while read -r pod; do "${kubectl[@]}" create --filename=- <<<"$pod"; done
}

"$1"
