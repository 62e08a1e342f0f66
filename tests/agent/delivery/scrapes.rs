//! What scrapers are served.

use serde_json::json;

use super::*;
use crate::network::{answer_of, connect, port_of, scrape};
use crate::prometheus::values;

const PROMETHEUS: &str = "User-Agent: Prometheus/3\r\nX-Prometheus-Scrape-Timeout-Seconds: 10\r\n";
const CURL: &str = "user-agent: curl/8\r\n";

fn serve(sandbox: &Sandbox, flags: &str) -> (Running, u16) {
    let mut command = sandbox.warpmeter(&format!("agent --listen 127.0.0.1:0 --keep-ended 0 --interval 50ms {flags}"));
    let agent = sandbox.agent(sandbox.with_fake_clock(&mut command));
    let port = port_of(&agent);
    (agent, port)
}

fn launches(port: u16, scraper: &str) -> Vec<f64> {
    values(&scrape(port, scraper), "process_gpu_launches_total")
}

/// The samples that a scraper has stored, by series.
#[derive(Default)]
struct Stored(HashMap<String, Vec<f64>>);

impl Stored {
    fn scrape(&mut self, port: u16, times: usize) -> &mut Self {
        for _ in 0..times {
            for line in scrape(port, PROMETHEUS).lines().filter(|line| !line.starts_with('#')) {
                let (series, value) = line.rsplit_once(' ').unwrap();
                self.0.entry(series.to_owned()).or_default().push(value.parse().unwrap());
            }
        }
        self
    }

    /// As Prometheus works it out, but without extrapolation.
    fn increase(&self, name: &str) -> f64 {
        let gain = |pair: &[f64]| if pair[1] < pair[0] { pair[1] } else { pair[1] - pair[0] };
        self.0.iter().filter(|(series, _)| series.starts_with(name)).flat_map(|(_, all)| all.windows(2).map(gain)).sum()
    }

    fn launches(&self) -> [f64; 2] {
        ["process_gpu_launches_total", "gpu_kernel_launches_total"].map(|name| self.increase(name))
    }
}

#[test]
fn a_job_between_two_scrapes_begins_at_zero_and_holds_its_gpu_for_one() {
    let sandbox = Sandbox::new();
    let (_agent, port) = serve(&sandbox, "");
    let script = "user-agent: script\r\n";
    assert_eq!([launches(port, PROMETHEUS), launches(port, script)], [[0.0; 0]; 2]);
    short_job(&sandbox, 10);
    // Neither of these takes anything from Prometheus.
    assert_eq!(answer_of(connect(port, &format!("HEAD /metrics HTTP/1.1\r\n{PROMETHEUS}\r\n"))).1, "");
    assert_eq!([launches(port, CURL), launches(port, CURL)], [[10.0]; 2]);

    let scrapes = [(); 4].map(|()| scrape(port, PROMETHEUS));
    assert_eq!(scrapes.each_ref().map(|it| values(it, "process_gpu_launches_total")[0]), [0.0, 0.0, 10.0, 10.0]);
    assert_eq!(scrapes.each_ref().map(|it| values(it, "process_gpu_measured").len()), [1, 0, 0, 0]);
    assert_eq!([launches(port, script), launches(port, script)], [[0.0], [10.0]]);
}

#[test]
fn an_ended_job_outlasts_timeouts_shared_addresses_and_a_long_outage() {
    let sandbox = Sandbox::new();
    let (_agent, port) = serve(&sandbox, "");
    let (mut first, mut second) = (Stored::default(), Stored::default());
    let mut both = |times| {
        (0..times).for_each(|_| _ = (first.scrape(port, 1), second.scrape(port, 1)));
        [first.launches(), second.launches()]
    };
    both(1);
    short_job(&sandbox, 10);
    assert_eq!(both(2), [[10.0; 2]; 2]);

    short_job(&sandbox, 100);
    scrape(port, CURL);
    sandbox.set_clocks(0, 5 * 3600);
    sandbox.snapshot_like(json!({"processes": []}));
    assert_eq!(both(2), [[110.0; 2]; 2]);

    // A scrape that was sent, and never stored.
    short_job(&sandbox, 1000);
    scrape(port, PROMETHEUS);
    assert_eq!(first.scrape(port, 2).launches(), [1110.0; 2]);

    for minutes in 1..=12 {
        sandbox.set_clocks(0, 5 * 3600 + 60 * minutes);
        scrape(port, PROMETHEUS);
    }
    eventually("they are forgotten", || launches(port, PROMETHEUS).is_empty().then_some(()));
}

#[test]
fn jobs_that_no_scraper_came_for_are_counted_and_logged() {
    let sandbox = Sandbox::new();
    let (agent, port) = serve(&sandbox, "");
    scrape(port, PROMETHEUS);
    short_job(&sandbox, 10);
    sandbox.snapshot();
    sandbox.set_clocks(0, 25 * 3600);
    eventually("it is counted", || (source(&sandbox.snapshot(), "processes")["failures"] == 1).then_some(()));
    assert_has(&text(&agent.stop().stderr), "no scraper has come for a long time");
}

#[test]
fn running_and_ended_jobs_are_whole_after_a_restart() {
    for end in End::WITH_A_HANDOVER {
        let (sandbox, mut stored) = (Sandbox::new(), Stored::default());
        let (agent, port) = serve(&sandbox, "--record recording");
        // Its later samples are lower, so an estimate from the whole region would fall.
        let steps =
            format!("{} {OFFER} pause launch=900 pause count=0 count=0 {OFFER} pause launch=100", launching(10));
        let mut job = paused_job(&sandbox, &steps);
        stored.scrape(port, 3);
        short_job(&sandbox, 100);
        resume(&mut job);
        stored.scrape(port, usize::from(end == End::Kill));
        sandbox.snapshot();
        end.apply(agent, &sandbox);

        let (_agent, port) = serve(&sandbox, "");
        stored.scrape(port, 1);
        resume(&mut job);
        stored.scrape(port, 2);
        assert_eq!(stored.increase("process_gpu_warp_instructions_total"), 101_000.0, "{end:?}");
        job.finish();
        assert_eq!(stored.scrape(port, 3).launches(), [1110.0; 2], "{end:?}");
    }
}

#[test]
fn a_running_job_is_whole_though_every_file_is_lost() {
    let (sandbox, mut stored) = (Sandbox::new(), Stored::default());
    let (agent, port) = serve(&sandbox, "");
    let job = paused_job(&sandbox, &format!("{} {OFFER} pause launch=1000 {OFFER}", launching(10)));
    stored.scrape(port, 3);
    End::KillAndLoseAllFiles.apply(agent, &sandbox);
    let (_agent, port) = serve(&sandbox, "");
    job.finish();
    assert_eq!(stored.scrape(port, 3).launches(), [1010.0; 2]);
}

#[test]
fn a_kernel_that_loses_its_row_keeps_its_counts() {
    let (sandbox, mut stored) = (Sandbox::new(), Stored::default());
    let (_agent, port) = serve(&sandbox, "");
    let kernels =
        |round: u32| (0..20).map(move |n| format!("kernel=k{round}_{n} shape=1 launch=10 time={round}0{n:02} "));
    let round = |round| kernels(round).collect::<String>() + "pause ";
    let mut job = paused_job(&sandbox, &format!("device=1 {OFFER} {}{}", round(1), round(2)));
    stored.scrape(port, 1);
    resume(&mut job);
    assert_eq!(stored.scrape(port, 4).launches(), [400.0; 2]);
}
