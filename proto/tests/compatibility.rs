//! One reader for the regions of older and newer libraries.
//!
//! These tests lay regions out word by word, with literal offsets and none of the crate's own. Never change the
//! offsets: with no growth they are those that release 0.1.0 writes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use warpmeter_proto::*;

/// The records of each kind. With two, a wrong stride shows.
const RECORDS: usize = 2;
/// Fills the fields that this build does not know.
const UNKNOWN: u64 = u64::MAX;
const FIRST_COUNTERS: usize = 6;

/// What a library has appended since release 0.1.0.
#[derive(Clone, Copy, Default)]
struct Growth {
    device: usize,
    kernel: usize,
    shape: usize,
    samples: usize,
    counters: usize,
    windows: usize,
    /// Words of new tables, after the text area.
    tail: usize,
}

const NEWER: Growth = Growth { device: 61, kernel: 62, shape: 63, samples: 64, counters: 65, windows: 66, tail: 4096 };

fn halves(low: f32, high: f32) -> u64 {
    u64::from(low.to_bits()) | u64::from(high.to_bits()) << 32
}

/// The sum of the counter with this number. They fall, so that each is within its upper bound.
fn sum(number: usize) -> u64 {
    1000 - 2 * number as u64
}

fn recent(number: usize) -> f32 {
    sum(number) as f32 / 4.0
}

fn region(growth: Growth) -> File {
    let file = File::from(memfd_create("region", MemfdFlags::ALLOW_SEALING).unwrap());
    let put = |at: usize, words: &[u64]| {
        file.write_all_at(&Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes())), 8 * at as u64).unwrap();
    };
    // Fields that later releases add are zero unless they are beyond anything that this build knows.
    let appended = |words: usize| Vec::from_iter((0..words).map(|at| if at < 32 { 0 } else { UNKNOWN }));
    let copy_words = 20 + growth.samples + 2 * growth.counters;
    let shape_words = 8 + growth.shape + 2 * copy_words;
    let kernels = 64 + 256 * (8 + growth.device);
    let shapes = kernels + 32_768 * (8 + growth.kernel);
    let launches = shapes + 65_536 * shape_words;
    let text = launches + 8 * 65_536;
    file.set_len(8 * (text + (1 << 21) + growth.tail) as u64).unwrap();

    let [name, gpu, symbol, reason, note] = [0, 1, 2, 3, 4].map(|word: u64| word << 32 | 8);
    let texts = [b"training", b"Fake GPU", b"_Z4scanv", b"a reason", b"one note"];
    put(text, &texts.map(|it| u64::from_le_bytes(*it)));
    let records = RECORDS as u64;
    put(0, &[u64::from_le_bytes(*b"warpmetr"), 1, name, 1234, 2, records, records, records, note]);
    put(9, &[growth.device, growth.kernel, growth.shape, growth.samples, growth.counters].map(|it| it as u64));
    put(16, &[11, 12, 13]);

    for index in 0..RECORDS {
        let (number, windows_words) = (index as u64, 16 + growth.windows);
        let windows = 8 + index * 2 * windows_words;
        let reference = (windows << 32 | (16 * windows_words)) as u64;
        let device = [number, 0, gpu, 90, reference, 1, 0, 0];
        put(64 + index * (8 + growth.device), &[&device[..], &appended(growth.device)].concat());
        let rates = [0.125, 1.0, 2.0, 3.0, 0.25, 4.0, 5.0, 6.0, 0.75].map(f64::to_bits);
        put(
            text + windows + windows_words,
            &[&[3 + number, 500][..], &rates, &[0; 5], &appended(growth.windows)].concat(),
        );

        let kernel = [number, symbol, 2, reason, 0, 0, 0, 0];
        put(kernels + index * (8 + growth.kernel), &[&kernel[..], &appended(growth.kernel)].concat());

        // The generation says which copy is current.
        let (at, generation) = (shapes + index * shape_words, 4 + number);
        let shape = [number, 77, 96, 0.375_f64.to_bits(), 2, 0, 0, generation];
        put(at, &[&shape[..], &appended(growth.shape)].concat());
        let mut samples = Vec::from_iter((0..FIRST_COUNTERS).map(sum));
        samples.extend([4 + number, 9.5_f64.to_bits(), 5, 800, 8.5_f64.to_bits(), 400, 100.0_f64.to_bits()]);
        samples.extend([halves(7.5, recent(0)), halves(recent(1), recent(2)), halves(recent(3), recent(4))]);
        samples.extend([halves(recent(5), 0.0), halves(9.0, 200.0), halves(50.0, 25.0), 0]);
        samples.extend(appended(growth.samples));
        for number in FIRST_COUNTERS..FIRST_COUNTERS + growth.counters {
            samples.extend([sum(number), halves(recent(number), 0.0)]);
        }
        put(at + 8 + growth.shape + index * copy_words, &samples);
        for stripe in 0..8 {
            put(launches + stripe * 65_536 + index, &[10 + number]);
        }
    }
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    file
}

/// The samples of a shape, from a library with this many counters.
fn samples(shape: usize, counters: usize) -> Samples {
    let is_missing = |counter: Counter| counter as usize >= counters;
    let recent = PerCounter::from_fn(|it| if is_missing(it) { 0.0 } else { recent(it as usize) });
    let time = TimeMeans { nanos: 200.0, occupancy_nanos: 50.0, occupied_nanos: 25.0 };
    Samples {
        counted: 4 + shape as u64,
        counts: Counts::from_fn(|it| if is_missing(it) { 0 } else { sum(it as usize) }),
        missing: PerCounter::from_fn(is_missing),
        warp_instruction_squares: 9.5,
        block_sampling_variance: 0.0,
        flops: None,
        recent_flops: Default::default(),
        timed: 5,
        nanos: 800,
        nano_squares: 8.5,
        occupancy_nanos: 400,
        occupied_nanos: 100.0,
        counts_weighting: Some(Weighting { represented: 7.5, recent }),
        time_weighting: Some(Weighting { represented: 9.0, recent: time }),
    }
}

fn assert_is_read_whole(growth: Growth) {
    let reader = Reader::open(region(growth)).unwrap();
    let process = Process { name: "training".into(), started_unix_nanos: 1234, exact: Some(Exact::Timing) };
    assert_eq!((reader.process(), reader.windows_note()), (process, Some("one note".into())));
    let tallies = [Tally::OverheadNanos, Tally::UnlistedLaunches, Tally::OpaqueGraphLaunches];
    assert_eq!(tallies.map(|tally| reader.tally(tally)), [11, 12, 13]);
    assert_eq!([reader.device_count(), reader.kernel_count(), reader.shape_count()], [RECORDS; 3]);

    for index in 0..RECORDS {
        let device = Device { uuid: (index as u128).to_le_bytes(), name: "Fake GPU".into(), capability: 90, sms: 0 };
        assert_eq!(reader.device(index), Some(device));
        let windows = Windows {
            count: 3 + index as u64,
            seen_nanos: 500,
            error: Some(0.125),
            overall: Rates { warp_instructions: 1.0, thread_instructions: 2.0, sectors: 3.0, occupancy: 0.25 },
            recent: Rates { warp_instructions: 4.0, thread_instructions: 5.0, sectors: 6.0, occupancy: 0.75 },
        };
        assert_eq!(reader.windows(index), Some(windows));
        let kernel = Kernel { device: index, symbol: "_Z4scanv".into(), origin: Origin::Communication };
        assert_eq!((reader.kernel(index), reader.reason(index)), (Some(kernel), Some("a reason".into())));
        let (theoretical_occupancy, limiter) = (Some(0.375), Some(Limiter::Registers));
        let shape =
            Shape { kernel: index, blocks: 77, threads: 96, theoretical_occupancy, limiter, is_outside_calls: false };
        assert_eq!((reader.shape(index), reader.launches(index)), (Some(shape), 80 + 8 * index as u64));
        assert_eq!(reader.calls(index), None);
        assert_eq!(reader.samples(index), Some(samples(index, FIRST_COUNTERS + growth.counters)));
    }
}

#[test]
fn the_first_releases_region_is_read_whole_and_later_counters_are_missing_from_it() {
    assert_is_read_whole(Growth::default());
}

#[test]
fn a_newer_librarys_region_is_read_as_far_as_this_build_knows_it() {
    assert_is_read_whole(NEWER);
    assert_is_read_whole(Growth { counters: 1, ..Growth::default() });
    assert_is_read_whole(Growth { samples: 1, ..Growth::default() });
}

#[test]
fn this_build_writes_what_its_header_says() {
    let process = Process { name: "training".into(), started_unix_nanos: 1234, exact: None };
    let (mut writer, file) = Writer::create(&process).unwrap();
    writer.add_shape(&Shape { kernel: 0, blocks: 1, threads: 1, ..Shape::default() }).unwrap();
    // Two updates make the first copy current, as in the first shape that is laid out by hand.
    (0..2).for_each(|_| writer.update_samples(0, |it| *it = samples(0, Counter::COUNT)));

    let words = |file: &File, at: usize, count: usize| {
        let mut bytes = vec![[0; 8]; count];
        file.read_exact_at(bytes.as_flattened_mut(), 8 * at as u64).unwrap();
        Vec::from_iter(bytes.into_iter().map(|word| u64::from_ne_bytes(word) as usize))
    };
    let file = File::from(file);
    let [device, kernel, shape, samples, counters, calls, stacks] = words(&file, 9, 7).try_into().unwrap();
    let tail = 8 * 32_768 * calls + 3 * 16_384 * stacks;
    let by_hand = region(Growth { device, kernel, shape, samples, counters, windows: 0, tail });
    assert_eq!(file.metadata().unwrap().len(), by_hand.metadata().unwrap().len());
    let first_copy = 64 + 256 * (8 + device) + 32_768 * (8 + kernel) + 8 + shape;
    let copy_words = 20 + samples + 2 * counters;
    assert_eq!(words(&file, first_copy, copy_words), words(&by_hand, first_copy, copy_words));
}

#[test]
fn sizes_that_the_file_does_not_hold_or_no_library_has_are_refused() {
    for (word, appended) in [(9, 1), (13, 1), (14, 1), (15, 1), (10, 129), (12, u64::MAX)] {
        let file = region(Growth { tail: if appended > 1 { 1 << 24 } else { 0 }, ..Growth::default() });
        file.write_all_at(&u64::to_ne_bytes(appended), 8 * word).unwrap();
        assert!(matches!(Reader::open(file), Err(OpenError::NotARegion)), "{word} {appended}");
    }
}

#[test]
fn a_region_from_before_wall_time_has_none_and_no_stacks_whatever_its_header_counts() {
    let file = region(Growth::default());
    let reader = Reader::open(&file).unwrap();
    assert_eq!((reader.has_wall_time(), reader.stack_counts()), (false, [0; 3]));
    assert_eq!(reader.wall_time(RECORDS - 1), Some(WallTimeTotals::default()));

    file.write_all_at([u64::MAX.to_ne_bytes(); 3].as_flattened(), 8 * 60).unwrap();
    for index in [0, 1, 16_383, usize::MAX] {
        assert_eq!((reader.frame(index), reader.site(index)), (None, None));
        assert!(reader.stack_node(index).is_none_or(|node| node.caller.is_none()));
    }
}
