//! The table against CUPTI's headers, and the calls against a fake that is compiled with them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::*;

const METRICS: [&CStr; 2] = [c"one", c"three"];
const CONTEXT: Context = Context(7);

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[track_caller]
fn compile(folder: &TempDir, source: &Path, options: &[&str]) {
    let cuda = std::env::var_os("WARPMETER_TEST_CUDA").map_or(repository().join("target/tools/cuda"), PathBuf::from);
    let mut compiler = Command::new("c++");
    compiler.current_dir(folder).args(["-std=c++17", "-isystem"]).arg(cuda.join("include")).args(options).arg(source);
    let output = compiler.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A copy of tests/fakes/cupti.cpp that no other test shares.
struct Fake {
    path: CString,
    _folder: TempDir,
}

impl Fake {
    fn new(options: &[&str]) -> Self {
        let (folder, source) = (TempDir::new().unwrap(), repository().join("tests/fakes/cupti.cpp"));
        compile(&folder, &source, &[&["-shared", "-fPIC", "-o", "fake.so"], options].concat());
        Self { path: CString::new(folder.path().join("fake.so").to_str().unwrap()).unwrap(), _folder: folder }
    }

    fn fail(&self, call: &'static CStr, status: u32) {
        let address = loader::symbol_from(&self.path, c"fake_fail").unwrap();
        // SAFETY: the fake gives it this signature, and the name lives for ever.
        unsafe { transmute::<usize, unsafe extern "C" fn(*const c_char, u32)>(address)(call.as_ptr(), status) }
    }

    /// How many of its objects are alive, and whether it is attached and counting.
    fn held(&self) -> u32 {
        let address = loader::symbol_from(&self.path, c"fake_held").unwrap();
        // SAFETY: the fake gives it this signature.
        unsafe { transmute::<usize, unsafe extern "C" fn() -> u32>(address)() }
    }

    fn plan(&self, metrics: &[&'static CStr]) -> Result<Arc<Plan>> {
        self.attach()?.plan(Device(0), metrics).map(Arc::new)
    }

    fn attach(&self) -> Result<Attached> {
        Arc::new(Library::load(&self.path)?).attach()
    }

    fn count(&self, metrics: &[&'static CStr]) -> Result<Vec<f64>> {
        let plan = self.plan(metrics)?;
        self.attach()?.open(&plan, CONTEXT)?.close()
    }
}

#[test]
fn structures_and_numbers_are_those_of_the_headers() {
    let mut conditions = table::conditions();
    conditions.extend(reason::KNOWN.map(|(status, name, _)| format!("CUPTI_ERROR_{name} == {status}")));
    conditions.extend([
        format!("CUPTI_PROFILER_TYPE_RANGE_PROFILER == {}", table::RANGE_PROFILER),
        format!("CUPTI_UserRange == {} && CUPTI_UserReplay == {}", table::USER_RANGE, table::USER_REPLAY),
        format!("{} <= CUPTI_API_VERSION && CUPTI_API_VERSION < {}", VERSIONS.start, VERSIONS.end),
        "std::is_same_v<decltype(cuptiGetVersion), CUptiResult(uint32_t*)> && sizeof(CUptiResult) == 4".to_owned(),
        "std::is_same_v<decltype(cuptiSubscribe), CUptiResult(CUpti_SubscriberHandle*, CUpti_CallbackFunc, void*)>"
            .to_owned(),
        "std::is_same_v<decltype(cuptiUnsubscribe), CUptiResult(CUpti_SubscriberHandle)>".to_owned(),
        "std::is_same_v<decltype(cuptiFinalize), CUptiResult()>".to_owned(),
    ]);
    let headers = ["activity", "callbacks", "profiler_host", "range_profiler", "target", "version"]
        .map(|it| format!("#include <cupti_{it}.h>"));
    let assertions = Vec::from_iter(conditions.iter().map(|condition| format!("static_assert({condition});")));
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("check.cpp"), [&headers[..], &assertions].concat().join("\n")).unwrap();
    compile(&folder, Path::new("check.cpp"), &["-fsyntax-only", "-include", "type_traits"]);
}

#[test]
fn each_window_gives_its_own_values_in_the_order_of_the_plan() {
    let fake = Fake::new(&[]);
    let plan = fake.plan(&METRICS).unwrap();
    let open = || fake.attach()?.open(&plan, CONTEXT);
    assert_eq!(open().unwrap().close(), Ok(vec![3.0, 5.0]));
    drop(open().unwrap());
    assert_eq!(open().unwrap().close(), Ok(vec![9.0, 15.0]));
}

#[test]
fn a_profiler_is_neither_joined_nor_detached() {
    let fake = Fake::new(&[]);
    let attached = fake.attach().unwrap();
    fake.fail(SUBSCRIBE, 39);
    drop(attached);
    assert_eq!((fake.attach().err(), fake.held()), (Some(Reason::HeldByAnother), 1));
}

#[test]
fn a_failure_of_any_call_is_named_and_leaves_nothing_held() {
    let fake = Fake::new(&[]);
    for &call in table::SYMBOLS.iter().filter(|it| ![table::Disable::SYMBOL, table::DestroyHost::SYMBOL].contains(it)) {
        for (status, reason) in [(35, Reason::NoPermission), (999, Reason::Failed { call, status: 999 })] {
            fake.fail(call, status);
            assert_eq!((fake.count(&METRICS), fake.held()), (Err(reason), 0), "{call:?}");
        }
    }
}

#[test]
fn nothing_is_replayed_and_a_window_without_counts_is_not_zero() {
    let fake = Fake::new(&[]);
    assert_eq!(fake.count(&[c"replayed"]), Err(Reason::SeveralPasses));
    for metric in [c"unfinished", c"dropped", c"empty", c"nan"] {
        assert_eq!((fake.count(&[metric]), fake.held()), (Err(Reason::WindowLost), 0), "{metric:?}");
    }
}

#[test]
fn a_missing_library_and_other_versions_are_refused() {
    assert_eq!(Library::load(c"/nonexistent/libcupti.so.13").err(), Some(Reason::NoLibrary));
    assert_eq!(Library::load(c"libm.so.6").err(), Some(Reason::NoLibrary));
    let incomplete = Fake::new(&["-DcuptiRangeProfilerStart=renamed", "-DVERSION=130100"]);
    assert_eq!(incomplete.count(&METRICS), Err(Reason::UnknownVersion(130_100)));
    assert_eq!(Fake::new(&["-DVERSION=140000"]).count(&METRICS), Err(Reason::UnknownVersion(140_000)));
}

#[test]
fn the_copy_that_the_program_loaded_is_the_one_found() {
    let older = Fake::new(&["-DVERSION=26", "-Wl,-soname,libcupti.so.12"]);
    assert_eq!(older.held(), 0);
    assert_eq!(Library::find().err(), Some(Reason::UnknownVersion(26)));
}
