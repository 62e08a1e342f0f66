//! Stands in for a program under the library: it writes a region and offers it, as its arguments say.
//!
//! Each argument is one step, and steps apply to the device, kernel, shape and stack given last. `name=NAME` and then
//! `age=SECONDS`, the time since its first launch, may come first.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::{Duration, SystemTime};

use warpmeter_proto::handshake::Offer;
use warpmeter_proto::{
    CallTotals, CopyKind, Counts, Device, Element, FlopType, Flops, Frame, GpuState, Limiter, Operation, OperationKind,
    Origin, Process, Sampled, Shape, Site, StackNode, Tally, Writer, env,
};

/// The samples that each `state` step adds.
const SAMPLES: u64 = 100;

struct Job {
    writer: Writer,
    region: OwnedFd,
    connections: Vec<OwnedFd>,
    device: usize,
    kernel: usize,
    shape: usize,
    flops: Option<Flops>,
    stack: Option<usize>,
    sites: HashMap<Site, usize>,
}

fn main() {
    let mut steps = std::env::args().skip(1).peekable();
    let name = steps.next_if(|step| step.starts_with("name=")).map_or("job".to_owned(), |step| step[5..].to_owned());
    let age = steps.next_if(|step| step.starts_with("age=")).map_or(0, |step| step[4..].parse().unwrap());
    let started_unix_nanos = (SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(age)).as_nanos() as u64;
    let exact = std::env::var(env::EXACT).ok().map(|exact| exact.parse().unwrap());
    let (writer, region) = Writer::create(&Process { name, started_unix_nanos, exact }).unwrap();
    let (connections, device, kernel, shape, flops, stack, sites) = Default::default();
    let mut job = Job { writer, region, connections, device, kernel, shape, flops, stack, sites };
    while let Some(step) = steps.next() {
        // The steps that are left are repeated for ten minutes, ten times a second.
        if step == "loop" {
            let steps: Vec<_> = steps.chain(["sleep=100".to_owned()]).collect();
            for (verb, text) in steps.iter().cycle().take(6000 * steps.len()).filter_map(|step| step.split_once('=')) {
                job.perform(verb, text);
            }
            return;
        }
        if step == "exec" {
            panic!("{}", Command::new(std::env::current_exe().unwrap()).args(steps).exec());
        }
        let (verb, text) = step.split_once('=').unwrap_or((&step, ""));
        job.perform(verb, text);
    }
}

impl Job {
    fn perform(&mut self, verb: &str, text: &str) {
        let number = |index: usize| text.split(',').nth(index).map(|word| word.parse::<u64>().unwrap());
        let first = || number(0).unwrap();
        let word = |index: usize| text.split(',').nth(index).unwrap();
        match verb {
            // The fake NVML's UUIDs repeat one byte.
            "device" => {
                let device = Device { uuid: [first() as u8; 16], name: "Fake".into(), capability: 90, sms: 132 };
                self.device = self.writer.add_device(&device).unwrap();
            }
            // As `card=1,132,NVIDIA_H200`: the same with its SMs, and its name with underscores for spaces.
            "card" => {
                let (name, sms) = (word(2).replace('_', " "), number(1).unwrap() as u32);
                let device = Device { uuid: [first() as u8; 16], name, capability: 90, sms };
                self.device = self.writer.add_device(&device).unwrap();
            }
            "kernel" => self.kernel = self.writer.add_kernel(self.device, text, Origin::Program).unwrap(),
            "nvidia" => self.kernel = self.writer.add_kernel(self.device, text, Origin::Nvidia).unwrap(),
            "nccl" => self.kernel = self.writer.add_kernel(self.device, text, Origin::Communication).unwrap(),
            "reason" => self.writer.set_reason(self.kernel, text),
            "shape" | "shape_outside_calls" => {
                let (theoretical_occupancy, limiter) = (Some(0.75), Some(Limiter::Registers));
                let shape = Shape {
                    kernel: self.kernel,
                    blocks: first(),
                    threads: 128,
                    theoretical_occupancy,
                    limiter,
                    is_outside_calls: verb != "shape",
                };
                self.shape = self.writer.add_shape(&shape).unwrap();
            }
            // Later steps apply to an earlier shape, by its place among all.
            "again" => self.shape = first() as usize,
            "launch" => self.writer.counter().add(self.shape, first()),
            "count" => {
                let counts = Counts::from_fn(|counter| number(counter as usize).unwrap_or(0));
                self.writer.update_samples(self.shape, |samples| samples.add_counts(counts, self.flops));
            }
            // As `flops=fp32:2e9,fp64:1e6`: what each later `count` has executed. Without any, that is unknown.
            "flops" => {
                let amounts = text.split(',').filter_map(|pair| pair.split_once(':'));
                let amounts = amounts.map(|(kind, amount)| Flops::of(flop_type(kind), amount.parse().unwrap()));
                self.flops = amounts.reduce(|a, b| a + b);
            }
            "operation" => self.writer.set_operation(self.kernel, operation(text)),
            // Launches, FLOPs and bytes. It does not count the launches themselves, as `launch` does.
            "calls" => {
                let totals =
                    CallTotals { launches: first(), flops: word(1).parse().unwrap(), bytes: word(2).parse().unwrap() };
                self.writer.counter().add_calls(self.kernel, totals);
            }
            "time" => {
                let occupancy = number(1).map(|percent| percent as f64 / 100.0);
                self.writer.update_samples(self.shape, |samples| samples.add_time(first(), occupancy));
            }
            // As `at=train.py:30:main;net.py:12:forward`: a Python stack, the outermost frame first. It may be empty.
            "at" => self.stack = text.split_terminator(';').fold(None, |caller, frame| self.add_frame(caller, frame)),
            // So many of the shape's launches, or of the kernel's nodes in graphs, came from that stack.
            "site" => self.weigh(Sampled::Launch(self.shape), first() as f64),
            "capture" => self.weigh(Sampled::Capture(self.kernel), first() as f64),
            // As `state=HostWork,2.5`: so many seconds with the host at that stack. `,pageable` may follow.
            "state" => {
                self.add_state(named(GpuState::ALL, word(0)), word(1).parse().unwrap(), text.ends_with(",pageable"))
            }
            // As `copy=PinnedToDevice,4096`: one copy of so many bytes.
            "copy" => self.writer.counter().add_copy(self.device, named(CopyKind::ALL, word(0)), number(1).unwrap()),
            "waits" => self.writer.counter().tally(Tally::Waits, first()),
            "allocations" => self.writer.counter().tally(Tally::Allocations, first()),
            "overhead" => self.writer.counter().tally(Tally::OverheadNanos, first()),
            "unlisted" => self.writer.counter().tally(Tally::UnlistedLaunches, first()),
            "opaque" => self.writer.counter().tally(Tally::OpaqueGraphLaunches, first()),
            "offer" => self.offer(text),
            "close" => self.connections.clear(),
            // Says that it has got this far, and carries on at the next line of input.
            "pause" => {
                println!("{}", process::id());
                io::stdin().lock().read_line(&mut String::new()).unwrap();
            }
            "listen" => listen(),
            "sleep" => std::thread::sleep(Duration::from_millis(first())),
            "kill" => rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap(),
            _ => panic!("no step is called {verb}"),
        }
    }

    /// Returns the stack that ends in it.
    fn add_frame(&mut self, caller: Option<usize>, text: &str) -> Option<usize> {
        let [file, line, function] = Vec::from_iter(text.splitn(3, ':')).try_into().unwrap();
        let frame = Frame::Python { file: file.into(), function: function.into(), line: line.parse().unwrap() };
        let frame = self.writer.add_frame(&frame).unwrap();
        self.writer.add_stack_node(StackNode { caller, frame })
    }

    fn weigh(&mut self, sampled: Sampled, weight: f64) {
        let site = Site { sampled, stack: self.stack };
        let id = *self.sites.entry(site).or_insert_with(|| self.writer.add_site(site).unwrap());
        self.writer.add_weight(id, weight);
    }

    fn add_state(&mut self, state: GpuState, seconds: f64, is_pageable: bool) {
        for _ in 0..SAMPLES {
            self.writer.counter().add_state(self.device, state, (seconds * 1e9).round() as u64 / SAMPLES, is_pageable);
        }
        if is_pageable {
            self.weigh(Sampled::PageableCopy(self.device), seconds);
        } else if state != GpuState::Busy {
            self.weigh(Sampled::State(self.device, state), seconds);
        }
    }

    /// Offers the region to the socket that `variable` names, as soon as there is one.
    fn offer(&mut self, variable: &str) {
        let variable = if variable.is_empty() { env::RUN_SOCKET } else { variable };
        let socket = std::env::var_os(variable).unwrap();
        let exported_elsewhere = variable != env::RUN_SOCKET && std::env::var_os(env::RUN_EXPORTS).is_some();
        let job = warpmeter_proto::Job::from_variables(|name| std::env::var(name).ok());
        let offer = Offer { exported_elsewhere, job };
        for _ in 0..3000 {
            match offer.send(socket.as_ref(), self.region.as_fd()) {
                Ok(connection) => return self.connections.push(connection),
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        panic!("nobody listens on {}", socket.display());
    }
}

/// The variant with this name.
fn named<T: std::fmt::Debug>(all: impl IntoIterator<Item = T>, name: &str) -> T {
    all.into_iter().find(|variant| format!("{variant:?}") == name).unwrap()
}

fn flop_type(name: &str) -> FlopType {
    FlopType::ALL.into_iter().find(|kind| kind.name() == name).unwrap()
}

/// From `gemm,bf16,tensor_bf16,64x50257x64`, which `,bound` may follow, or an unaligned size.
fn operation(text: &str) -> Operation {
    let words = Vec::from_iter(text.split(','));
    let kinds = [OperationKind::Gemm, OperationKind::Gemv, OperationKind::Convolution, OperationKind::Attention];
    let elements = [Element::Fp64, Element::Fp32, Element::Fp16, Element::Bf16];
    let mut sizes = words[3].split('x').map(|size| size.parse().unwrap());
    Operation {
        kind: kinds.into_iter().find(|kind| kind.name() == words[0]).unwrap(),
        element: elements.into_iter().find(|element| element.name() == words[1]).unwrap(),
        flop_type: flop_type(words[2]),
        is_upper_bound: words.get(4) == Some(&"bound"),
        sizes: std::array::from_fn(|_| sizes.next().unwrap_or(0)),
        unaligned_size: words.get(4).and_then(|size| size.parse().ok()),
    }
}

/// Prints its parent's PID and then the signals that it gets. It ends at SIGTERM, or after a minute without any.
fn listen() -> ! {
    let names = [(libc::SIGINT, "INT"), (libc::SIGHUP, "HUP"), (libc::SIGUSR1, "USR1"), (libc::SIGTERM, "TERM")];
    // SAFETY: zeros are the empty set, and each pointer is to a live local or is null where that is allowed.
    unsafe {
        let mut set = std::mem::zeroed();
        names.iter().for_each(|(number, _)| _ = libc::sigaddset(&mut set, *number));
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        println!("{}", std::os::unix::process::parent_id());
        loop {
            match libc::sigtimedwait(&set, std::ptr::null_mut(), &libc::timespec { tv_sec: 60, tv_nsec: 0 }) {
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                taken => {
                    println!("{}", names.iter().find(|(number, _)| *number == taken).expect("a signal comes").1);
                    if taken == libc::SIGTERM {
                        process::exit(7);
                    }
                }
            }
        }
    }
}
