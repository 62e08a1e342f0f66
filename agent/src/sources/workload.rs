//! Whose a process is: its user, container, pod and Slurm job.
//!
//! The cgroup comes from the kernel, and is trusted. The offer and the environment come from the process, and fill in
//! only what the cgroup does not say.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{fs, thread};

use warpmeter_proto::Job;

use super::files::Files;
use super::health::SourceHealth;
use super::processes::offer::Peer;
use crate::config::AggregatorConfig;
use crate::model::snapshot::{SourceStatus, Text, Workload};
use crate::os::users;

/// Look-ups can block: a user's name may come from LDAP, and reading a process's environment takes its `mmap_lock`.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

type Question = (Option<u32>, u32);

/// Asks a thread, and gives up on it for as long as it is stuck.
#[derive(Debug)]
pub struct Workloads {
    config: AggregatorConfig,
    thread: Option<(Sender<Question>, Receiver<Workload>)>,
    stuck: bool,
    health: SourceHealth,
}

impl Workloads {
    pub fn new(config: &AggregatorConfig) -> Self {
        Self { config: config.clone(), thread: None, stuck: false, health: SourceHealth::up("workloads") }
    }

    pub fn of(&mut self, pid: Option<u32>, uid: u32) -> Workload {
        let (questions, answers) = self.thread.get_or_insert_with(|| start(&self.config));
        self.health.measure(|health| {
            if self.stuck {
                // The late answer to an earlier question shows that the thread is free again.
                self.stuck = answers.try_recv().is_err();
            }
            let ask = || {
                questions.send((pid, uid)).ok()?;
                answers.recv_timeout(LOOKUP_TIMEOUT).ok()
            };
            let answer = if self.stuck { None } else { ask() };
            self.stuck = answer.is_none();
            answer.unwrap_or_else(|| {
                health.fail("a process's user or job was not found in time");
                Workload { user: Some(uid.to_string().into()), ..Workload::default() }
            })
        })
    }

    /// The same for a process that has said what its job is.
    pub(crate) fn of_offering(&mut self, peer: Peer, job: &Job) -> Workload {
        let mut workload = self.of(peer.pid, peer.uid);
        // Outside Kubernetes, a job's id would replace the container as the workload's name, so it is not taken there.
        let id = if workload.container_id.is_none() || workload.pod_uid.is_some() { job.id.clone() } else { None };
        merge_job(Job { id, ..job.clone() }, &mut workload);
        workload
    }

    pub fn status(&self) -> SourceStatus {
        self.health.status()
    }
}

fn start(config: &AggregatorConfig) -> (Sender<Question>, Receiver<Workload>) {
    let ((questions, asked), (answer, answers)) = (mpsc::channel::<Question>(), mpsc::channel());
    let mut finder =
        Finder { proc: Files::under(&config.procfs), logs: config.container_logs.clone(), users: HashMap::new() };
    // Without a thread, every question fails at once.
    let _ = thread::Builder::new().name("workloads".into()).spawn(move || {
        let _ = asked.iter().try_for_each(|(pid, uid)| answer.send(finder.find(pid, uid)).ok());
    });
    (questions, answers)
}

struct Finder {
    proc: Files,
    logs: PathBuf,
    users: HashMap<u32, Text>,
}

impl Finder {
    fn find(&mut self, pid: Option<u32>, uid: u32) -> Workload {
        let user =
            self.users.entry(uid).or_insert_with(|| users::user_name(uid).unwrap_or_else(|| uid.to_string()).into());
        let mut workload = Workload { user: Some(user.clone()), ..Workload::default() };
        let Some(pid) = pid else { return workload };
        read_cgroups(&self.proc.text(format_args!("{pid}/cgroup")).unwrap_or_default(), &mut workload);
        self.name_pod(&mut workload);
        let environment = fs::read(self.proc.path(format_args!("{pid}/environ"))).unwrap_or_default();
        let variable = |name: &str| {
            environment
                .split(|byte| *byte == 0)
                .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        merge_job(Job::from_variables(variable), &mut workload);
        workload
    }

    /// The kubelet links each container's log as `POD_NAMESPACE_CONTAINER-ID.log`.
    fn name_pod(&self, workload: &mut Workload) {
        let Some(ending) = workload.container_id.as_ref().map(|id| format!("-{id}.log")) else { return };
        for entry in fs::read_dir(&self.logs).into_iter().flatten().flatten() {
            if let Some(names) = entry.file_name().to_string_lossy().strip_suffix(&ending)
                && let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..]
            {
                [workload.pod, workload.namespace, workload.container] =
                    [pod, namespace, container].map(|n| Some(n.into()));
            }
        }
    }
}

/// Reads both versions of cgroups, as systemd and as the runtimes name them.
fn read_cgroups(text: &str, workload: &mut Workload) {
    let is_hex = |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    for path in text.lines().filter_map(|line| line.splitn(3, ':').nth(2)) {
        for part in path.split(['/', ':']).map(|part| part.trim_end_matches(".scope").trim_end_matches(".slice")) {
            let last_word = part.rsplit('-').next().unwrap_or(part);
            let pod = part.rsplit_once("pod").map(|(_, uid)| uid.replace('_', "-"));
            let job = part.strip_prefix("job_").filter(|job| job.parse::<u32>().is_ok() && path.contains("slurm"));
            // The outermost counts, since a process may make cgroups inside its own.
            if is_hex(last_word, 64) {
                workload.container_id.get_or_insert_with(|| last_word.into());
            } else if let Some(uid) = pod.filter(|uid| is_hex(&uid.replace('-', ""), 32)) {
                workload.pod_uid.get_or_insert_with(|| uid.into());
            } else if let Some(job) = job {
                workload.slurm_job.get_or_insert_with(|| job.into());
            }
        }
    }
}

/// Later values win, since a program may set its rank after its start. Only a job's id, once known, is kept.
fn merge_job(job: Job, workload: &mut Workload) {
    workload.slurm_job = workload.slurm_job.take().or(job.id.map(Text::from));
    workload.slurm_account = job.account.map(Text::from).or(workload.slurm_account.take());
    workload.slurm_partition = job.partition.map(Text::from).or(workload.slurm_partition.take());
    workload.rank = job.rank.or(workload.rank);
}
