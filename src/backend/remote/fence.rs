//! A NetworkPolicy in the place of a Pod's firewall, where the cluster forbids that. It knows addresses, and no names.
//!
//! A cluster takes such a policy whether or not anything enforces it, so the gate tries before the box starts.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::in_pod::READY;
use super::manifests;
use crate::definition::network::Mode;
use crate::error::{Context, Error, Result};
use crate::gate::policy::Policy;
use crate::host::paths::IN_POD;
use crate::name::BoxName;
use crate::net::HostRule;
use crate::net::address::PRIVATE_RANGES;
use crate::text;

const MAX_TIME_TO_TAKE_EFFECT: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(300);
const WAY_OUT: &str =
    "use a namespace whose Pods may have NET_ADMIN, as with pod-security.kubernetes.io/enforce=privileged";

fn refusal(why: impl std::fmt::Display) -> Error {
    Error::new(format!("the cluster forbids the gate's firewall, and {why}")).hint(WAY_OUT)
}

pub fn ensure_can_enforce(policy: &Policy) -> Result<()> {
    let lacking = match policy.mode {
        Mode::None => return Ok(()),
        Mode::Open if !policy.secret_hosts.is_empty() => "put a secret in",
        Mode::Open if policy.quarantine.is_some() => "hold packages back",
        Mode::Open if policy.allow.iter().any(|it| it.may_be_private() && it.range().is_none()) => "allow a name",
        Mode::Open => return Ok(()),
        _ => "enforce a list of hosts; it serves the modes open and none",
    };
    Err(refusal(format_args!("a NetworkPolicy cannot {lacking}")))
}

fn egress(policy: &Policy, name_servers: &[IpAddr]) -> Vec<Value> {
    if policy.mode != Mode::Open {
        return Vec::new();
    }
    // A denied port closes its whole range, which errs on the safe side.
    let denied = Vec::from_iter(policy.deny.iter().filter_map(HostRule::range));
    let block = |range: IpNet, closed: &[IpNet]| {
        let except = Vec::from_iter(closed.iter().filter(|it| range.contains(*it)).map(|it| it.trunc().to_string()));
        let block = json!([{ "ipBlock": { "cidr": range.trunc().to_string(), "except": except } }]);
        (!closed.iter().any(|it| it.contains(&range))).then_some(block)
    };
    let ports = |port: u16| json!(["TCP", "UDP"].map(|protocol| json!({ "protocol": protocol, "port": port })));
    let public = "0.0.0.0/0".parse().ok().and_then(|all| block(all, &[&PRIVATE_RANGES[..], &denied].concat()));
    let listed = policy
        .allow
        .iter()
        .filter(|rule| rule.may_be_private())
        .filter_map(|rule| Some(json!({ "to": block(rule.range()?, &denied)?, "ports": rule.port().map(ports) })));
    // A Service's address has become a Pod's by the time that a policy sees it.
    let dns = json!({ "namespaceSelector": {}, "podSelector": { "matchLabels": { "k8s-app": "kube-dns" } } });
    let servers =
        name_servers.iter().map(|it| json!({ "ipBlock": { "cidr": IpNet::from(*it).to_string() } })).chain([dns]);
    let dns = json!({ "to": Vec::from_iter(servers), "ports": ports(53) });
    public.map(|to| json!({ "to": to })).into_iter().chain(listed).chain([dns]).collect()
}

fn set(cluster: &Cluster, id: &BoxName, egress: Vec<Value>) -> Result<()> {
    let metadata = manifests::metadata(id);
    let spec = json!({ "podSelector": { "matchLabels": metadata["labels"] }, "policyTypes": ["Ingress", "Egress"], "egress": egress });
    let object =
        json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec });
    let applied = cluster.run(&["apply", "--filename=-"], object.to_string().as_bytes());
    applied.map(drop).map_err(|error| refusal(format_args!("takes no NetworkPolicy: {}", error.cause)))
}

/// Policies add up, so another one may open what ours closes.
fn ensure_only_one(cluster: &Cluster, id: &BoxName) -> Result<()> {
    let listed = cluster.run(&["get", "networkpolicies", "--output=json"], b"")?;
    let (all, ours) =
        (serde_json::from_slice::<Value>(&listed).context("cannot read the policies")?, manifests::metadata(id));
    let opens = |it: &&Value| {
        let mut labels = it["spec"]["podSelector"]["matchLabels"].as_object().into_iter().flatten();
        it["metadata"]["name"] != ours["name"]
            && it["spec"]["egress"][0].is_object()
            && labels.all(|(key, value)| ours["labels"][key] == *value)
    };
    match all["items"].as_array().into_iter().flatten().find(opens) {
        Some(other) => Err(refusal(format_args!(
            "its NetworkPolicy {} may let the box out",
            text::line(&other["metadata"]["name"].to_string(), 100)
        ))),
        None => Ok(()),
    }
}

fn ask_gate(cluster: &Cluster, test: &str) -> Result<bool> {
    let printed = cluster.run_in_gate(&format!("if {test}; then echo yes; else echo no; fi"))?;
    Ok(printed == b"yes\n")
}

/// Whether the Pod comes to reach the API server, or to be kept from it.
fn comes_to(cluster: &Cluster, reaches: bool) -> Result<bool> {
    let start = Instant::now();
    while ask_gate(cluster, "nc -w 2 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null >/dev/null")?
        != reaches
    {
        if start.elapsed() > MAX_TIME_TO_TAKE_EFFECT {
            return Ok(false);
        }
        std::thread::sleep(PAUSE);
    }
    Ok(true)
}

/// After a failure the box has no network, or does not start.
pub fn apply(cluster: &Cluster, id: &BoxName, policy: &Policy) -> Result<()> {
    let fits = ensure_can_enforce(policy).and_then(|()| ensure_only_one(cluster, id));
    if fits.is_ok() && ask_gate(cluster, &format!("test ! -e {}/{READY}", IN_POD.1))? {
        // That a connection fails proves something only if it worked before.
        set(cluster, id, vec![json!({})])?;
        let works = comes_to(cluster, true)?;
        set(cluster, id, Vec::new())?;
        if !works {
            return Err(refusal("a NetworkPolicy cannot be tried, since the Pod never reaches the API server"));
        } else if !comes_to(cluster, false)? {
            return Err(refusal("does not enforce a NetworkPolicy"));
        }
    }
    let listed = cluster.run_in_gate("grep ^nameserver /etc/resolv.conf; true").unwrap_or_default();
    let servers = Vec::from_iter(String::from_utf8_lossy(&listed).split_whitespace().flat_map(str::parse).take(3));
    set(cluster, id, if fits.is_ok() { egress(policy, &servers) } else { Vec::new() }).and(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_mode_leaves_out_private_and_denied_ranges_unless_they_are_listed() {
        let rules = |all: &str| all.split(' ').map(|rule| rule.parse().unwrap()).collect();
        let (allow, deny) = (rules("10.1.0.0/16:5432 10.2.0.1"), rules("10.1.2.0/24 10.2.0.0/16 203.0.113.9"));
        let [public, listed, dns] =
            &egress(&Policy { mode: Mode::Open, allow, deny, ..Policy::CLOSED }, &[[10, 0, 0, 10].into()])[..]
        else {
            panic!()
        };
        let except = public["to"][0]["ipBlock"]["except"].as_array().unwrap();
        assert!(["169.254.0.0/16", "203.0.113.9/32"].iter().all(|range| except.contains(&json!(range))));
        assert!(!except.iter().any(|range| range.to_string().contains(':')));
        assert_eq!(dns["to"][0]["ipBlock"]["cidr"], "10.0.0.10/32");
        assert_eq!(listed["to"][0]["ipBlock"], json!({ "cidr": "10.1.0.0/16", "except": ["10.1.2.0/24"] }));
        assert_eq!((&listed["ports"][0]["port"], egress(&Policy::CLOSED, &[]).len()), (&json!(5432), 0));
    }
}
