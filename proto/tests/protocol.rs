//! A region and its offer, from the writer to a reader.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ptr, thread};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::{Errno, pwrite};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use warpmeter_proto::handshake::{self, Offer};
use warpmeter_proto::*;

const SHAPE: Shape = Shape {
    kernel: 0,
    blocks: 1 << 40,
    threads: 96,
    theoretical_occupancy: Some(0.375),
    limiter: Some(Limiter::Blocks),
    is_outside_calls: true,
};

fn process() -> Process {
    Process { name: "trainer".into(), started_unix_nanos: 1234, exact: Some(Exact::Timing) }
}

fn device() -> Device {
    Device { uuid: std::array::from_fn(|i| i as u8), name: "A GPU".into(), capability: 90, sms: 132 }
}

/// A region with one device, kernel and shape.
fn region() -> (Writer, OwnedFd) {
    let (mut writer, file) = Writer::create(&process()).unwrap();
    writer.add_device(&device()).unwrap();
    writer.add_kernel(0, "_Z6größev", Origin::Communication).unwrap();
    writer.add_shape(&SHAPE).unwrap();
    (writer, file)
}

/// An empty file of a region's size, with its magic number and version, that can still be written.
fn forged() -> File {
    let (sound, mut start) = (File::from(region().1), [0; 16]);
    sound.read_exact_at(&mut start, 0).unwrap();
    let file = File::from(memfd_create("forged", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(sound.metadata().unwrap().len()).unwrap();
    file.write_all_at(&start, 0).unwrap();
    file
}

#[test]
fn what_is_written_is_read_after_the_writer_has_gone() {
    let (mut writer, file) = region();
    let reader = Reader::open(file).unwrap();
    let sample = |samples: &mut Samples| {
        let counts = Counts::from_fn(|counter| (Counter::COUNT - counter as usize) as u64);
        samples.add_counts(counts, Some(Flops::from_fn(|kind| 1e20 * f64::from(kind as u8))));
        samples.recent_flops = FlopType::ALL.map(|kind| f32::from(kind as u8) + 0.5);
        samples.add_time(100, Some(0.5));
        samples.add_time(300, None);
        samples.counts_weighting = Some(Weighting { represented: 7.5, recent: counts.map(|count| count as f32 - 0.5) });
        let recent = TimeMeans { nanos: 200.0, occupancy_nanos: 50.0, occupied_nanos: 25.0 };
        samples.time_weighting = Some(Weighting { represented: 9.0, recent });
    };
    let mut wanted = Samples::default();
    for _ in 0..3 {
        writer.update_samples(0, sample);
        sample(&mut wanted);
    }
    writer.set_reason(0, "first");
    writer.set_reason(0, "second");
    writer.counter().tally(Tally::UnlistedLaunches, 7);
    drop(writer);

    assert_eq!((reader.process(), reader.device(0), reader.shape(0)), (process(), Some(device()), Some(SHAPE)));
    assert_eq!(reader.kernel(0), Some(Kernel { device: 0, symbol: "_Z6größev".into(), origin: Origin::Communication }));
    assert_eq!((reader.samples(0), reader.reason(0)), (Some(wanted), Some("second".into())));
    assert_eq!((wanted.timed, wanted.nanos, wanted.occupancy_nanos, wanted.occupied_nanos), (6, 1200, 300, 150.0));
    assert_eq!([Tally::OverheadNanos, Tally::UnlistedLaunches].map(|tally| reader.tally(tally)), [0, 7]);
    assert_eq!((reader.device(1), reader.kernel(1), reader.shape(1), reader.samples(1)), (None, None, None, None));
}

#[test]
fn one_launch_without_flops_makes_those_of_its_shape_unknown() {
    let (mut samples, flops) = (Samples::default(), Flops::of(FlopType::Fp32, 2.0));
    let sums = [Some(flops), Some(flops), None, Some(flops)].map(|flops| {
        samples.add_counts(Counts::default(), flops);
        samples.flops.map(|it| it.total())
    });
    assert_eq!(sums, [Some(2.0), Some(4.0), None, None]);
}

#[test]
fn no_library_call_of_any_thread_is_lost() {
    let (mut writer, file) = region();
    let reader = Reader::open(file).unwrap();
    thread::scope(|scope| {
        for mut stripe in [(); 12].map(|()| writer.counter().stripe()) {
            let call = CallTotals { launches: 2, flops: 2_f64.powi(70), bytes: 3.0 };
            scope.spawn(move || (0..10_000).for_each(|_| stripe.add_calls(0, call)));
        }
    });
    assert_eq!(reader.calls(0), None);

    let mut operation = Operation {
        kind: OperationKind::Gemm,
        element: Element::Bf16,
        flop_type: FlopType::TensorBf16,
        is_upper_bound: true,
        sizes: [8192, 50257, 1024, 0, 0, 0, 0, 0, 0],
        unaligned_size: Some(50257),
    };
    writer.set_operation(0, operation);
    let totals = CallTotals { launches: 240_000, flops: 120_000.0 * 2_f64.powi(70), bytes: 360_000.0 };
    assert_eq!(reader.calls(0), Some((operation, totals)));
    assert_eq!(operation.to_string(), "gemm bf16 8192x50257x1024");
    (operation.kind, operation.sizes) = (OperationKind::Convolution, [32, 64, 56, 56, 128, 3, 3, 0, 0]);
    assert_eq!(operation.to_string(), "conv bf16 32x64x56x56 by 128x3x3");
    operation.sizes = [1, 2, 3, 4, 5, 6, 7, 8, 9];
    assert_eq!(operation.to_string(), "conv bf16 1x2x3x4x5 by 6x7x8x9");
}

#[test]
fn no_launch_of_any_thread_is_lost() {
    let (writer, file) = region();
    thread::scope(|scope| {
        for _ in 0..20 {
            let counter = writer.counter();
            scope.spawn(move || {
                for _ in 0..10 {
                    let mut stripe = counter.stripe();
                    (0..999).for_each(|_| stripe.add(0, 1));
                    counter.add(0, 1);
                }
            });
        }
    });
    assert_eq!(Reader::open(file).unwrap().launches(0), 200_000);
}

#[test]
fn full_tables_refuse_and_long_names_are_cut() {
    let (mut writer, file) = region();
    assert_eq!(std::iter::from_fn(|| writer.add_device(&device())).count(), MAX_DEVICES - 1);
    assert_eq!(std::iter::from_fn(|| writer.add_shape(&SHAPE)).count(), MAX_SHAPES - 1);
    let long = "x".repeat(MAX_TEXT + 9);
    let last = std::iter::from_fn(|| writer.add_kernel(0, &long, Origin::Program)).last().unwrap();
    let reader = Reader::open(file).unwrap();
    assert_eq!((reader.kernel_count(), reader.kernel(last).unwrap().symbol.len()), (last + 1, MAX_TEXT));
    assert_eq!(reader.shape(MAX_SHAPES - 1), Some(SHAPE));
}

#[test]
fn the_holder_of_the_file_can_neither_write_nor_resize_it() {
    let (_writer, file) = region();
    assert_eq!(pwrite(&file, b"x", 0), Err(Errno::PERM));
    assert_eq!([0, 1 << 32].map(|size| ftruncate(&file, size)), [Err(Errno::PERM); 2]);
    assert_eq!(fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, 4096), Err(Errno::PERM));
    // SAFETY: the kernel picks the address, and the mapping is never used.
    let mapped = unsafe { mmap(ptr::null_mut(), 4096, ProtFlags::WRITE, MapFlags::SHARED, &file, 0) };
    assert_eq!(mapped, Err(Errno::PERM));
}

#[test]
fn a_file_that_could_fault_or_mislead_is_not_opened() {
    assert!(matches!(Reader::open(forged()), Err(OpenError::NotSealed)));
    let open = |change: fn(&File) -> std::io::Result<()>| {
        let file = forged();
        change(&file).unwrap();
        fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
        Reader::open(file)
    };
    assert!(open(|_| Ok(())).is_ok());
    assert!(matches!(open(|file| file.set_len(4096)), Err(OpenError::NotARegion)));
    assert!(matches!(open(|file| file.write_all_at(b"?", 0)), Err(OpenError::NotARegion)));
    assert!(matches!(open(|file| file.write_all_at(&99_u64.to_ne_bytes(), 8)), Err(OpenError::Version(99))));
}

#[test]
fn random_words_give_records_in_range_or_none() {
    let file = forged();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    let (reader, size) = (Reader::open(&file).unwrap(), file.metadata().unwrap().len());
    let mut records = 0;
    for mut random in (0..20).map(fastrand::Rng::with_seed) {
        let mut word = || [0, random.u64(..9), random.u64(..9) << 32 | 9, random.u64(..), u64::MAX][random.usize(..5)];
        let block: Vec<u8> = (0..4099).flat_map(|_| word().to_ne_bytes()).collect();
        (16..size - block.len() as u64).step_by(block.len()).for_each(|at| file.write_all_at(&block, at).unwrap());

        assert!(reader.process().name.len() <= 3 * MAX_TEXT);
        for index in (0..500).chain([MAX_DEVICES, MAX_KERNELS - 1, MAX_SHAPES - 1, MAX_SHAPES, usize::MAX]) {
            let _ = (reader.device(index), reader.reason(index), reader.launches(index), reader.wall_time(index));
            let _ = (reader.frame(index), reader.stack_node(index), reader.site(index));
            let (kernel, shape, samples) = (reader.kernel(index), reader.shape(index), reader.samples(index));
            records += usize::from(kernel.is_some()) + usize::from(shape.is_some());
            assert!(kernel.is_none_or(|kernel| kernel.device < reader.device_count()));
            assert!(shape.is_none_or(|shape| shape.kernel < reader.kernel_count()));
            assert!(samples.is_none_or(
                |s| s.nano_squares.is_finite() && s.counts[Counter::IdealSectors] <= s.counts[Counter::Sectors]
            ));
        }
    }
    assert!(records > 100, "the words were too wild to test anything");
}

#[test]
fn stacks_and_wall_time_are_read_as_they_were_written() {
    let (mut writer, file) = region();
    let frames = [
        Frame::Native { object: "/bin/app".into(), build_id: String::new(), address: u64::MAX },
        Frame::Python { file: "größe.py".into(), function: "<module>".into(), line: 7 },
    ];
    let nodes = [StackNode { caller: None, frame: 0 }, StackNode { caller: Some(0), frame: 1 }];
    let sampled =
        [Sampled::Launch(0), Sampled::Capture(0), Sampled::State(0, GpuState::Peers), Sampled::PageableCopy(0)];
    let sites =
        Vec::from_iter(sampled.into_iter().flat_map(|sampled| [None, Some(1)].map(|stack| Site { sampled, stack })));
    frames.iter().for_each(|frame| _ = writer.add_frame(frame));
    nodes.iter().for_each(|node| _ = writer.add_stack_node(*node));
    for site in &sites {
        let id = writer.add_site(*site).unwrap();
        (0..2).for_each(|_| writer.add_weight(id, 1.25));
    }
    writer.counter().add_state(0, GpuState::Copying, 30, true);
    writer.counter().add_copy(0, CopyKind::OnDevice, 4096);

    let reader = Reader::open(file).unwrap();
    assert_eq!(Vec::from_iter((0..).map_while(|index| reader.frame(index))), frames);
    assert_eq!(Vec::from_iter((0..).map_while(|index| reader.stack_node(index))), nodes);
    assert!((0..).map_while(|index| reader.site(index)).eq(sites.into_iter().map(|site| (site, 2.5))));
    let totals = reader.wall_time(0).unwrap();
    assert_eq!((totals.samples, totals.nanos[GpuState::Copying as usize], totals.pageable_nanos), (1, 30, 30));
    assert_eq!((totals.copies, totals.copied_bytes), ([0, 0, 0, 0, 1], [0, 0, 0, 0, 4096]));
}

#[test]
fn damaged_tables_of_stacks_give_records_in_range_and_no_cycle() {
    const TABLE_WORDS: usize = 3 * 4 * 16_384;
    let (file, mut header) = (forged(), [0; 8 * 16]);
    File::from(region().1).read_exact_at(&mut header, 0).unwrap();
    file.write_all_at(&header, 0).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    let (reader, size) = (Reader::open(&file).unwrap(), file.metadata().unwrap().len());
    let mut found = [0; 3];
    for mut random in (0..10).map(fastrand::Rng::with_seed) {
        let mut word = || {
            let (small, kind) = (random.u64(..300), random.u64(..6) << 48 | random.u64(..12) << 32);
            [0, small, small << 32 | 9, kind | small, random.u64(..), u64::MAX][random.usize(..6)].to_ne_bytes()
        };
        file.write_all_at(
            Vec::from_iter((0..TABLE_WORDS).map(|_| word())).as_flattened(),
            size - 8 * TABLE_WORDS as u64,
        )
        .unwrap();
        file.write_all_at([word(), word(), word()].as_flattened(), 8 * 60).unwrap();

        let [sites, nodes, frames] = reader.stack_counts();
        assert!([sites, nodes, frames].iter().all(|count| *count <= 16_384));
        for index in (0..500).chain([16_383, 16_384, usize::MAX]) {
            let (frame, node, site) = (reader.frame(index), reader.stack_node(index), reader.site(index));
            assert!(node.is_none_or(|node| node.frame < frames && node.caller < Some(index)));
            assert!(site.is_none_or(|(site, weight)| site.stack < Some(nodes) && weight >= 0.0 && weight.is_finite()));
            for (count, is_some) in found.iter_mut().zip([frame.is_some(), node.is_some(), site.is_some()]) {
                *count += usize::from(is_some);
            }
        }
    }
    assert!(found.iter().all(|count| *count > 20), "the words were too wild to test anything: {found:?}");
}

#[test]
fn a_reader_never_sees_half_a_sample() {
    let (mut writer, file) = region();
    let (reader, done) = (Reader::open(file).unwrap(), AtomicBool::new(false));
    let torn = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                writer.update_samples(0, |samples| {
                    samples.add_counts(Counts::from_fn(|_| 1), None);
                    samples.add_time(1, Some(1.0));
                });
            }
        });
        let seen = std::iter::repeat_with(|| reader.samples(0)).flatten().take_while(|s| s.counted < 100_000);
        let torn =
            seen.filter(|s| s.counts != Counts::from_fn(|_| s.counted) || s.occupied_nanos != s.counted as f64).count();
        done.store(true, Relaxed);
        torn
    });
    assert_eq!(torn, 0);
}

#[test]
fn an_offer_waits_in_the_queue_after_its_sender_has_gone() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let (path, (writer, file)) = (folder.path().join("socket"), region());
    let offer = Offer { exported_elsewhere: true, job: Job::from_variables(|_| Some("7")) };
    assert!(offer.send(&path, file.as_fd()).is_err());
    let listener = UnixListener::bind(&path).unwrap();
    drop((offer.send(&path, file.as_fd()).unwrap(), writer, file));

    let (stream, mut line) = (listener.accept().unwrap().0, [0; handshake::MAX_LINE]);
    let (length, received) = handshake::receive(&stream, &mut line).unwrap();
    assert_eq!(Offer::from_line(str::from_utf8(&line[..length]).unwrap()), Some(offer));
    assert_eq!(Reader::open(received.unwrap()).unwrap().process(), process());
    assert_eq!(handshake::receive(&stream, &mut line).unwrap().0, 0);
    assert_eq!((Offer::from_line("snapshot"), Offer::from_line("region later=1")), (None, Some(Offer::default())));
}

/// The line that an aggregator gets.
fn line_of(offer: &Offer) -> String {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let (path, mut line) = (folder.path().join("socket"), [0; handshake::MAX_LINE]);
    let listener = UnixListener::bind(&path).unwrap();
    offer.send(&path, region().1.as_fd()).unwrap();
    let (length, _) = handshake::receive(listener.accept().unwrap().0, &mut line).unwrap();
    String::from_utf8(line[..length].to_vec()).unwrap()
}

#[test]
fn a_job_of_any_text_fits_the_line_and_leaves_the_first_versions_words_alone() {
    assert_eq!(line_of(&Offer::default()), "region exported=false\n");
    let values: [&[u8]; 5] = [
        b"a exported=true rank=3\nsnapshot",
        b"100%",
        b"\xff\x1b[2J",
        &[0xff; 9000],
        &"\u{2003}".repeat(900).into_bytes(),
    ];
    for value in values {
        // Labels that are too long are dropped, so these are as long as they may be.
        let labels = "%".repeat(400);
        let job = Job::from_variables(|name| Some(if name == "WARPMETER_LABELS" { labels.as_bytes() } else { value }));
        let offer = Offer { exported_elsewhere: false, job };
        assert!(offer.job.account.as_ref().is_some_and(|account| account.len() <= 253));
        let line = line_of(&offer);
        assert_eq!(line.find('\n'), Some(line.len() - 1));
        assert_eq!(Vec::from_iter(line.split_whitespace().filter(|word| word.starts_with("exp"))), ["exported=false"]);
        assert_eq!(Offer::from_line(&line), Some(offer));
    }
}

#[test]
fn a_jobs_words_are_checked_by_the_reader_too() {
    let job = |words: &str| Offer::from_line(&format!("region {words}")).unwrap().job;
    assert_eq!(job("job= account=%4 partition=%\u{20ac} rank=-1"), Job::default());
    assert_eq!(job(&format!("account={}", "x".repeat(4000))).account, Some("x".repeat(253)));
}

#[test]
fn settings_survive_the_line_and_off_wins() {
    let (on, off) = (Settings::from_line("enabled=true budget=2.5"), Settings::from_line("enabled=false budget=9"));
    assert_eq!(Settings::from_line(&format!("{on} later=1")), on);
    assert_eq!(Settings::from_line("settings budget=NaN enabled=maybe"), Settings::default());
    assert_eq!(on.over(&off), Settings { enabled: Some(false), budget: Some(2.5), ..Settings::default() });
    assert_eq!(Settings::default().over(&on), on);
    let [with, without] = ["stacks=true", "stacks=false"].map(|text| Settings::parse_assignment(text).unwrap());
    assert_eq!(Settings::from_line(&with.over(&without).to_string()).stacks, Some(false));
}

#[test]
fn a_kernels_name_stays_one_word_of_the_settings() {
    let settings = Settings::parse_assignment("skip= a enabled=false\nb ,,50%\u{2003}é").unwrap();
    assert_eq!(settings.skip.as_deref().unwrap(), ["a enabled=false\nb", "50%\u{2003}é"]);
    assert_eq!(settings.to_string().split_whitespace().count(), 2);
    assert_eq!(Settings::from_line(&settings.to_string()), settings);
    assert_eq!(Settings::from_line("settings skip=%é,%4"), Settings::default());
}

#[test]
fn any_party_can_rule_out_a_twin_or_a_kernel() {
    let (one, other) = ("metrics=counts,timing,later skip=at::fill,scan", "metrics=timing skip=scan,sort");
    let both = Settings::from_line(one).over(&Settings::from_line(other));
    assert_eq!(both.to_string(), "settings metrics=timing skip=at::fill,scan,sort");
    assert_eq!(["_ZN2at4fillEv", "_Z4sortPf", "_ZN4fill2atEv"].map(|symbol| both.skips(symbol)), [true, true, false]);
}

#[test]
fn the_longest_settings_of_two_parties_fit_in_a_line() {
    let longest = |letter: &str| {
        let mut settings = Settings::from_line("enabled=false budget=4.9e-324 metrics=counts,timing");
        settings.update(&Settings::parse_assignment(&format!("skip={}", letter.repeat(Settings::MAX_SKIP))).unwrap());
        settings
    };
    assert!(longest("a").over(&longest("b")).to_string().len() < warpmeter_proto::handshake::MAX_LINE);
}

#[test]
fn verdicts_travel_with_settings_and_hold_for_one_model_under_one_driver() {
    use warpmeter_proto::{DriverFile, Subject, Verdicts};
    let subject = |gpu, path: &str, bytes| Subject::new(gpu, 80, &DriverFile { path: path.into(), bytes });
    let (a100, a30) = (subject("A100", "/lib/libcuda.so.580.1", 9), subject("A30", "/lib/libcuda.so.580.1", 9));
    let told = Settings { verdicts: [(a100, true), (a30, false)].into_iter().collect(), ..Settings::default() };
    let heard = Settings::default().over(&Settings::from_line(&told.to_string())).verdicts;
    assert_eq!([a100, a30].map(|it| heard.passed(it)), [Some(true), Some(false)]);
    assert_eq!(heard.passed(subject("A100 MIG 1g.5gb", "/in/a/container/libcuda.so.580.1", 9)), Some(true));
    for other in [subject("A100", "/lib/libcuda.so.580.2", 9), subject("A100", "/lib/libcuda.so.580.1", 10)] {
        assert_eq!(heard.passed(other), None);
    }
    assert!(Verdicts::from_word("1:maybe,x:passed,,2").is_empty());

    let mut kept = Settings::default();
    kept.update(&told);
    assert!(kept.verdicts.is_empty() && told.assignments().is_empty());

    let longest = Settings {
        skip: Some(vec!["x".repeat(2 * Settings::MAX_SKIP)]),
        verdicts: (0..100).map(|bytes| (subject("A100", "libcuda.so", bytes), true)).collect(),
        ..Settings::from_line("enabled=false budget=0.123456789 metrics=counts,timing")
    };
    assert!(longest.to_string().len() < warpmeter_proto::handshake::MAX_LINE);
}

fn job_of(environment: &str) -> Job {
    let pairs = Vec::from_iter(environment.split(';').filter_map(|pair| pair.split_once('=')));
    Job::from_variables(|name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| value))
}

#[test]
fn the_innermost_launcher_gives_its_id() {
    let default = "TORCHELASTIC_RUN_ID=none;RANK=1;MASTER_ADDR=node1;MASTER_PORT=29500;LOCAL_WORLD_SIZE=8";
    let file = "TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_a/none_k3x9/attempt_0/1/error.json";
    let cases = [
        (
            "TORCHELASTIC_RUN_ID= exp 1 ;PMIX_NAMESPACE=n;SLURM_JOB_ID=4;SLURM_STEP_ID=0".to_owned(),
            Some("torchrun/exp 1"),
        ),
        (format!("{default};WORLD_SIZE=8;{file}"), Some("torchrun/none_k3x9")),
        (format!("{default};WORLD_SIZE=16;{file}"), Some("torchrun/node1:29500")),
        (format!("{default};WORLD_SIZE=8;TORCHELASTIC_ERROR_FILE="), Some("torchrun/node1:29500")),
        ("TORCHELASTIC_RUN_ID=none;TORCHELASTIC_ERROR_FILE=/logs/errors/cycle_0/1/error.json".into(), None),
        ("PMIX_NAMESPACE=prterun-a-7@1;SLURM_JOB_ID=4;SLURM_STEP_ID=0".into(), Some("mpi/prterun-a-7@1")),
        ("RANK=0;MASTER_ADDR=a;MASTER_PORT=1".into(), Some("rendezvous/a:1")),
        ("MASTER_ADDR=a;MASTER_PORT=1;TORCHELASTIC_RUN_ID= ".into(), None),
        ("SLURM_JOB_ID=4;SLURM_STEP_ID=2".into(), Some("srun/4.2")),
    ];
    for (environment, wanted) in cases {
        assert_eq!(job_of(&environment).launcher.as_deref(), wanted, "{environment}");
    }
}

#[test]
fn long_names_stay_apart_and_no_label_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut word =
            |most| String::from_iter((0..random.usize(1..most)).filter_map(|_| random.choice(['a', '%', '界'])));
        let (name, labels) = (word(120), Vec::from_iter((0..12).map(|index| format!("k{index}={}", word(50)))));
        let job = job_of(&format!("WARPMETER_JOB={name}1;WARPMETER_LABELS={}", labels.join(",")));
        assert_ne!(job.name, job_of(&format!("WARPMETER_JOB={name}2")).name);
        assert!(job.labels.as_ref().unwrap().split(',').zip(&labels).all(|(kept, whole)| kept == whole), "{job:?}");
        assert_eq!(Offer::from_line(&format!("region{job}")).unwrap().job, job);
    }
}
