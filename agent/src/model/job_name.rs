//! The name of a process's job, from its pod, its Slurm job or its launcher. docs/jobs.md gives the rules.

use super::snapshot::{Text, Workload};

/// Kubernetes makes the random parts of names from these, so that they spell no word.
const RANDOM_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
/// What Kubeflow's operators put between a job's name and a pod's index.
const ROLES: [&str; 5] = ["master", "worker", "launcher", "chief", "node"];
const LOOPBACK: [&str; 3] = ["/localhost:", "/127.", "/::1:"];

/// The job that its aggregator found, or else the one that its other fields imply.
pub fn of(workload: &Workload) -> Option<Text> {
    workload.job.clone().or_else(|| derive(workload, None, None))
}

/// One start of a job by its launcher. Its ranks are judged together, for hangs and for stragglers.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Launch {
    job: Text,
    uid: u32,
    launcher: Option<Text>,
}

impl Launch {
    /// `None` for a process that is no rank of a job.
    pub fn of(workload: &Workload, uid: u32) -> Option<Self> {
        workload.rank?;
        Some(Self { job: of(workload)?, uid, launcher: workload.launcher.clone() })
    }
}

/// `chosen` is the name that the process gives its job. It is put under its namespace or user, as it cannot be trusted.
/// `owner` is its pod's, if the API server has named that.
pub(crate) fn derive(workload: &Workload, chosen: Option<&str>, owner: Option<&str>) -> Option<Text> {
    let Workload { user, namespace, pod, slurm_job, launcher, container_id, .. } = workload;
    let name = if let Some(chosen) = chosen {
        format!("{}/{chosen}", namespace.as_deref().or(user.as_deref())?)
    } else if let Some(id) = slurm_job {
        format!("slurm/{id}")
    } else if let (Some(namespace), Some(pod)) = (namespace, pod) {
        format!("{namespace}/{}", owner.unwrap_or_else(|| pod_owner(pod, workload.rank.is_some())))
    } else {
        let launcher = launcher.as_deref()?;
        match container_id {
            // Each container has a loopback address of its own.
            Some(id) if LOOPBACK.iter().any(|host| launcher.contains(host)) => {
                format!("{launcher}@{}", id.get(..12).unwrap_or(id))
            }
            _ => launcher.to_owned(),
        }
    };
    Some(name.into())
}

/// Whether a user means the job `name` by `typed`: in any letter case, and with or without the part before its slash.
pub fn matches(name: &str, typed: &str) -> bool {
    let (name, typed) = (name.to_lowercase(), typed.trim().to_lowercase());
    name == typed || name.split_once('/').is_some_and(|(_, id)| id == typed)
}

/// A guess at a pod's owner: its name without what controllers add.
///
/// A name that only ends in a number may be a StatefulSet's, or that of a bare pod such as `exp-2`. The number is taken
/// for an index only if the process `is_rank` of a job.
fn pod_owner(pod: &str, is_rank: bool) -> &str {
    fn strip(name: &str, is_suffix: impl Fn(&str) -> bool) -> Option<&str> {
        let (rest, suffix) = name.rsplit_once('-')?;
        if !rest.is_empty() && is_suffix(suffix) { Some(rest) } else { None }
    }
    let is_random = |part: &str| part.chars().all(|c| RANDOM_ALPHABET.contains(c));
    // A longer number is a date or a CronJob's time, which tells one job from the next.
    let is_index = |part: &str| (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_template_hash = |part: &str| (9..=10).contains(&part.len()) && is_random(part);

    let generated = strip(pod, |part| part.len() == 5 && is_random(part));
    if let Some(deployment) = generated.and_then(|name| strip(name, is_template_hash)) {
        return deployment;
    }
    let name = generated.unwrap_or(pod);
    let Some(set) = strip(name, is_index) else { return name };
    match strip(set, |part| ROLES.contains(&part)) {
        Some(job) => job,
        None if is_rank || generated.is_some() => set,
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pods_of_each_controller_have_its_name() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut letters = |count| {
                String::from_iter((0..count).filter_map(|_| random.choice(RANDOM_ALPHABET.bytes())).map(char::from))
            };
            let (suffix, hash) = (letters(5), letters(10));
            let owner = random.choice(["train", "llama-70b", "a-b-c", "backup-29384710", "worker", "é"]).unwrap();
            let index = random.u32(..2000);
            let endings = [
                String::new(),
                format!("-{suffix}"),
                format!("-{hash}-{suffix}"),
                format!("-{index}-{suffix}"),
                format!("-master-{index}"),
                format!("-worker-{index}"),
            ];
            for ending in endings {
                let pod = format!("{owner}{ending}");
                assert_eq!([true, false].map(|is_rank| pod_owner(&pod, is_rank)), [owner; 2], "{ending}");
            }
            let numbered = format!("{owner}-{index}");
            assert_eq!([true, false].map(|is_rank| pod_owner(&numbered, is_rank)), [owner, &numbered]);
        }
        assert_eq!(["-0", "", "my-model"].map(|pod| pod_owner(pod, true)), ["-0", "", "my-model"]);
    }
}
