//! A box on a real cluster of one node.

use crate::support::places::{CLUSTER_IMAGE, Place};
use crate::support::web::WebServer;
use crate::support::{Run, World, peer, wait_until};

fn objects(world: &World) -> String {
    world.kubectl("get pods,persistentvolumeclaims --output=name | cut -d/ -f1 | xargs").ok()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_pod_has_its_limits_and_no_token_and_goes_when_the_box_stops() {
    let keys = "limits: {memory: 1G, cpus: 0.5}\nkubernetes: {runtime_class: plain}\nstop_after: 5s";
    let project = Place::Cluster.project(keys);
    let world = &project.world;
    let awake = world.script("b", "echo ready; cat").start();
    awake.expect("ready");
    let spec = &world.kubectl("get pods --output=json").json()["items"][0]["spec"];
    assert_eq!(
        spec["containers"][0]["resources"]["limits"],
        serde_json::json!({ "cpu": "500m", "memory": "1073741824" })
    );
    assert_eq!(spec["runtimeClassName"], "plain");
    project.inside("test ! -e /run/secrets/kubernetes.io; echo last >last");

    // Its root has no power over the firewall, and cannot pass for the gate.
    let marked = "use Socket; socket(S, AF_INET, SOCK_STREAM, 0); setsockopt(S, SOL_SOCKET, 36, 0x6c62) or die $!";
    world.run(&["enter", "b", "--root", "--", "perl", "-e", marked]).fails().says("not permitted");
    let _server = WebServer::on_peer_at(world, peer::PRIVATE_ADDRESS, 7999);
    project.try_inside(&format!("curl -sS {}:7999", peer::PRIVATE_ADDRESS)).exits(7);
    project.try_inside("curl -sS 203.0.113.4").exits(7);

    awake.finish().ok();
    wait_until("only the claim is left", || objects(world) == "persistentvolumeclaim");
    assert_eq!((&*project.pending(), &*objects(world)), ("last", "persistentvolumeclaim"));
    project.run("delete b --yes --home").ok();
    assert_eq!(objects(world), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_start_that_cannot_be_safe_or_cannot_pull_says_why_and_leaves_no_pod() {
    let mut world = World::new();
    let keys = Place::Cluster.prepare(&mut world);
    let enforce =
        |level| format!("label --overwrite namespace {} pod-security.kubernetes.io/enforce={level}", world.namespace());
    world.kubectl(&enforce("baseline")).ok();
    world.define("a", &format!("{keys}\nnetwork: allowlist"));
    world.sh("a", "true").fails().says("cannot enforce a list of hosts").says("NET_ADMIN");
    wait_until("only the claim is left", || objects(&world) == "persistentvolumeclaim");

    world.kubectl(&enforce("privileged")).ok();
    world.define("a", &keys.replace(CLUSTER_IMAGE, "registry.example.test/missing"));
    world
        .sh("a", "true")
        .fails()
        .says("the box container does not start")
        .says("a registry that the cluster can reach");
    wait_until("only the claim is left", || objects(&world) == "persistentvolumeclaim");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_a_network_policy_stands_in_for_the_firewall_only_if_it_is_enforced() {
    let (mut world, host) = (World::new(), peer::Host::reserve());
    let (keys, namespace) = (Place::Cluster.prepare(&mut world), world.namespace());
    world.kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=baseline")).ok();
    world.define("a", &format!("{keys}\nnetwork: none"));
    let play = |script| {
        world.command("bash").args(["-c", include_str!("../support/controllers.sh"), "", script, &namespace]).start()
    };
    play("route_to_api").finish().ok();
    world.sh("a", "true").fails().says("does not enforce a NetworkPolicy");

    let (_enforcer, _server) = (play("enforce_policies"), WebServer::on_peer(&world, &host));
    let fetch = format!("curl -sS --max-time 3 {}", host.address);
    world.sh("a", &fetch).exits(28);
    world.run(&["net", "a", "mode", "open"]).ok();
    wait_until("it reaches the Internet", || world.sh("a", &fetch).status.success());
    world.run(&["net", "a", "mode", "ask"]).fails().says("cannot enforce a list of hosts");
    wait_until("it reaches nothing", || !world.sh("a", &fetch).status.success());

    world.run(&["stop", "a"]).ok();
    world.run(&["net", "a", "mode", "none"]).ok();
    let open = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all}, spec: {egress: [{}]}}";
    world.write("open.yaml", format!("---\n{open}"));
    world.kubectl("create --filename=open.yaml").ok();
    world.sh("a", "true").fails().says("\"all\" may let the box out");
    world.run(&["delete", "a", "--yes", "--home"]).ok();
    assert_eq!(world.kubectl("get networkpolicies --output=name").ok(), "networkpolicy.networking.k8s.io/all");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_a_sandbox_resource_can_make_the_pod() {
    let mut world = World::new();
    let (keys, namespace) = (Place::Cluster.prepare(&mut world), world.namespace());
    world.define("a", &format!("{keys}\nkubernetes: {{sandbox: true}}"));
    world.sh("a", "true").fails().says("install agent-sandbox");
    let controller = include_str!("../support/controllers.sh");
    let controller = world.command("bash").args(["-c", controller, "", "make_pods_of_sandboxes", &namespace]).start();
    controller.expect("ready");
    for count in ["1", "2"] {
        assert_eq!(world.sh("a", "echo >>starts; wc -l <starts").ok(), count);
        assert_eq!(world.kubectl("get sandboxes --output=name | wc -l").ok(), "1");
        world.run(&["stop", "a"]).ok();
        assert_eq!(
            (&*objects(&world), &*world.kubectl("get sandboxes --output=name").ok()),
            ("persistentvolumeclaim", "")
        );
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_throwaway_boxes_and_a_pod_that_the_cluster_ends_leave_only_what_holds_work() {
    let project = Place::Cluster.project("");
    let (world, place) = (&project.world, format!("k8s://test/{}", project.world.namespace()));
    project.run(&format!("run --image {CLUSTER_IMAGE} --on {place} -- true")).ok();
    assert_eq!(objects(world), "pod persistentvolumeclaim");
    project.run("run --like b -- touch made").says("The changes are kept").ok();
    wait_until("the fork has only its claim", || objects(world) == "pod persistentvolumeclaim persistentvolumeclaim");

    world.detach("b", "sleep 999");
    project.inside("touch last");
    // Well within the Pod's grace period, after which it would go anyway.
    world.kubectl("delete pods --all --timeout=60s").ok();
    wait_until("it has stopped", || world.show("b")["state"] == "stopped");
    assert_eq!(project.pending(), "last");
}
