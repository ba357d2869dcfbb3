//! A box's claim and Pod, by the user's own `kubectl`.
//!
//! Reads hostile input: what the cluster says of them.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::address::Address;
use super::carrier;
use super::hold::Hold;
use super::manifests::{self, BOX, DIGEST, GATE};
use crate::definition::Definition;
use crate::definition::place::Place;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::text;

const MAX_OUTPUT_BYTES: u64 = 4 << 20;
/// A cluster may have to add a node, and then pull a large image.
const MAX_START_TIME: Duration = Duration::from_secs(900);
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(2));
/// The kubelet goes on trying after these, and the user should not wait for that.
const HOPELESS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "CrashLoopBackOff",
];
const SANDBOX: &str = "sandboxes.agents.x-k8s.io";

#[derive(Clone)]
pub struct Cluster {
    address: Address,
    /// Of the claim, and of the Pod.
    object: String,
}

struct Pod(Value);

impl Pod {
    /// `running`, `waiting` or `terminated`, with its details.
    fn state_of(&self, container: &str) -> &Value {
        let list = if container == GATE { "initContainerStatuses" } else { "containerStatuses" };
        &self.0["status"][list][0]["state"]
    }

    fn runs(&self, container: &str) -> bool {
        self.state_of(container)["running"].is_object() && !self.is_over()
    }

    fn is_over(&self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_string()
            || matches!(self.0["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
            || self.state_of(BOX)["terminated"].is_object()
    }

    /// Why the container does not run, in the cluster's words.
    fn trouble(&self, container: &str) -> Option<String> {
        let (state, conditions) = (self.state_of(container), self.0["status"]["conditions"].as_array());
        let unscheduled =
            conditions.into_iter().flatten().find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let told =
            |it: &Value| Some(format!("{} {}", it["reason"].as_str()?, it["message"].as_str().unwrap_or_default()));
        let all = unscheduled.into_iter().chain([&self.0["status"], &state["waiting"], &state["terminated"]]);
        all.filter_map(told).next().map(|words| text::line(words.trim(), 600))
    }
}

impl Cluster {
    pub fn of(address: &Address) -> Self {
        Self { address: address.clone(), object: manifests::object_name(&address.id) }
    }

    fn kubectl(&self) -> Result<Command> {
        let mut kubectl = carrier::program("kubectl", "Kubernetes' client")?;
        if let Place::Kubernetes { context, namespace } = &self.address.place {
            kubectl.args([format!("--context={context}"), format!("--namespace={namespace}")]);
        }
        Ok(kubectl)
    }

    pub(super) fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut kubectl = self.kubectl()?;
        kubectl.arg("--request-timeout=30s");
        let mut run = || {
            let mut child =
                kubectl.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
            std::io::Result::Ok((
                std::thread::scope(|scope| {
                    let errors = child.stderr.take();
                    let said = scope.spawn(|| bounded(errors));
                    (bounded(child.stdout.take()), said.join().unwrap_or_default())
                }),
                child.wait()?,
            ))
        };
        let ((printed, said), status) = run().context("cannot run kubectl")?;
        // Its own log comes first, and repeats the cause.
        let said = String::from_utf8_lossy(&said).trim().lines().last().unwrap_or_default().to_owned();
        if status.success() {
            Ok(printed)
        } else {
            Err(Error::of_stderr(format_args!("on {}", self.address.place), said.as_bytes()))
        }
    }

    fn pod(&self) -> Result<Option<Pod>> {
        let printed = self
            .run(&["get", "pod", &self.object, "--output=json", "--ignore-not-found"], b"")
            .map_err(|error| error.kind(ErrorKind::Unreachable))?;
        (!printed.is_empty())
            .then(|| serde_json::from_slice(&printed).map(Pod).context("cannot read the box's Pod"))
            .transpose()
    }

    pub fn is_running(&self) -> Result<bool> {
        Ok(self.pod()?.is_some_and(|pod| pod.runs(BOX)))
    }

    /// Runs the arguments that are added, in the gate.
    fn in_gate(&self) -> Result<Command> {
        let mut kubectl = self.kubectl()?;
        kubectl.args(["exec", "--stdin", &self.object, "--container", GATE, "--"]);
        Ok(kubectl)
    }

    /// Leaves a Pod whose gate runs, and that follows the definition unless its box runs too. True if that does.
    fn ensure_gate(&self, paths: &Paths, name: &BoxName, progress: &dyn Progress) -> Result<bool> {
        let found = self.pod()?;
        if found.as_ref().is_some_and(|pod| pod.runs(BOX)) {
            return Ok(true);
        }
        let definition = Definition::load(paths, name)?;
        let wanted = |is_fenced| manifests::pod(name, &self.address.id, &definition, is_fenced);
        let digest = |object: &Value| object["metadata"]["annotations"][DIGEST].clone();
        let last = digest(&wanted(self.address.is_fenced)?);
        if !found.as_ref().is_some_and(|pod| !pod.is_over() && digest(&pod.0) == last) {
            progress.step(&format!("Making the Pod of {name}"));
            self.free(true)?;
            // A Sandbox would be taken, and only its Pod refused.
            let trial = manifests::bare(&wanted(false)?).to_string();
            let is_fenced = match self.run(&["create", "--filename=-", "--dry-run=server"], trial.as_bytes()) {
                Err(refusal) if refusal.cause.contains("NET_ADMIN") => true,
                other => other.map(|_| false)?,
            };
            Address::change(paths, name, |it| (it.is_in_use, it.is_fenced) = (true, is_fenced))?;
            self.create(&wanted(is_fenced)?)?;
            self.create(&manifests::claim(&self.address.id, &definition)).inspect_err(|_| _ = self.free(false))?;
        }
        self.wait_for(GATE, progress).map(|()| false)
    }

    fn create(&self, object: &Value) -> Result<()> {
        match self.run(&["create", "--filename=-"], object.to_string().as_bytes()) {
            Err(refusal) if refusal.cause.contains("(AlreadyExists)") => Ok(()),
            Err(refusal) if refusal.cause.contains("CRD") => {
                Err(refusal.hint("install agent-sandbox there, or take `kubernetes.sandbox` out"))
            }
            other => other.map(drop),
        }
    }

    /// Returns what the script prints.
    pub(super) fn run_in_gate(&self, script: &str) -> Result<Vec<u8>> {
        self.run(&["exec", &self.object, "--container", GATE, "--", "sh", "-c", script], b"")
    }

    /// Gives another box's claim our home, and our copy if that is wanted. Both gates must be running.
    pub fn copy_to(&self, other: &Self, with_copy: bool) -> Result<()> {
        let (far, from, to) = (manifests::paths(), &self.address.id, &other.address.id);
        let copies = with_copy.then(|| (far.private_copy(from), far.private_copy(to)));
        for (from, to) in [(far.home(from), far.home(to))].into_iter().chain(copies) {
            let (mut pack, mut unpack) = (self.in_gate()?, other.in_gate()?);
            // A file that the box removes meanwhile is no reason to fail. An archive that is cut short does not unpack.
            pack.args(["sh", "-c", r#"cd "$0" && { tar -cf - .; true; }"#]).arg(from);
            unpack
                .args(["sh", "-c", r#"mkdir -p "$0" && tar -xpf - --numeric-owner -C "$0" && cat >/dev/null; exit"#])
                .arg(to);
            let copy = move || {
                let mut packing = pack.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
                let input = packing.stdout.take().map_or_else(Stdio::null, Stdio::from);
                let mut unpacking = unpack.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
                drop(unpack);
                let said = bounded(unpacking.stderr.take());
                std::io::Result::Ok((packing.wait()?.success() & unpacking.wait()?.success(), said))
            };
            if let (false, said) = copy().context("cannot run kubectl")? {
                return Err(Error::of_stderr("cannot copy the box's files to the new claim", &said));
            }
        }
        Ok(())
    }

    /// The command for a shell in the gate. The hold is for a box that does not run.
    pub fn reach(&self, paths: &Paths, name: &BoxName, progress: &dyn Progress) -> Result<(Command, Option<Hold>)> {
        let hold = (!self.ensure_gate(paths, name, progress)?).then(|| Hold::new(&self.address));
        let mut shell = self.in_gate()?;
        shell.arg("sh");
        Ok((shell, hold))
    }

    pub(super) fn free_unless_running(&self) -> Result<()> {
        if self.is_running()? { Ok(()) } else { self.free(false) }
    }

    /// After a failure the Pod is freed.
    pub fn wait_for(&self, container: &str, progress: &dyn Progress) -> Result<()> {
        let (start, mut told) = (Instant::now(), None);
        let trouble = loop {
            let pod = self.pod()?;
            let trouble = pod.as_ref().and_then(|pod| pod.trouble(container));
            let is_hopeless = trouble.iter().any(|it| HOPELESS.iter().any(|reason| it.starts_with(reason)));
            match &pod {
                Some(pod) if pod.runs(container) => return Ok(()),
                _ if is_hopeless || pod.as_ref().is_some_and(Pod::is_over) || start.elapsed() > MAX_START_TIME => {
                    break trouble;
                }
                _ if trouble != told && start.elapsed() > 5 * PAUSES.1 => {
                    progress.step(&format!("Waiting for the cluster: {}", trouble.as_deref().unwrap_or("no word yet")));
                    told = trouble;
                }
                _ => {}
            }
            std::thread::sleep((start.elapsed() / 10).clamp(PAUSES.0, PAUSES.1));
        };
        let _ = self.free(false);
        let (place, trouble) = (&self.address.place, trouble.unwrap_or_else(|| "it gives no reason".to_owned()));
        let key = if container == GATE { "kubernetes.gate_image" } else { "image" };
        let error = Error::new(format!("on {place}: the {container} container does not start: {trouble}"));
        Err(if trouble.contains("Image") {
            error.hint(format!("`{key}` must be in a registry that the cluster can reach"))
        } else {
            error
        })
    }

    /// Removes the Pod, and keeps the claim.
    pub fn free(&self, waits: bool) -> Result<()> {
        let Some(pod) = self.pod()? else { return Ok(()) };
        let is_owned = pod.0["metadata"]["ownerReferences"][0]["kind"] == "Sandbox";
        is_owned.then(|| self.delete(SANDBOX, false)).transpose()?;
        self.delete("pod", waits)
    }

    fn delete(&self, kind: &str, waits: bool) -> Result<()> {
        let wait = format!("--wait={waits}");
        self.run(
            &["delete", kind, &self.object, "--ignore-not-found", "--timeout=5m", "--request-timeout=5m", &wait],
            b"",
        )
        .map(drop)
    }

    pub fn remove(&self) -> Result<()> {
        // A Sandbox may have no Pod. Most clusters know no such kind.
        let _ = self.delete(SANDBOX, false);
        self.delete("pod", true).and_then(|()| self.delete("persistentvolumeclaim", true))?;
        // An account that could make none may not ask for one either.
        self.delete("networkpolicy", true).or_else(|error| if self.address.is_fenced { Err(error) } else { Ok(()) })
    }
}

/// The rest is dropped, which ends a writer that goes on.
fn bounded(stream: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = stream.map(|stream| stream.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
    bytes
}
