//! Compiles the fake driver, the host programs and their kernels, once for all tests.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;

/// The folder, and a lock that keeps another run of the tests from rebuilding it.
static BUILT: LazyLock<(PathBuf, File)> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hosts");
    fs::create_dir_all(&folder).unwrap();
    let lock = File::open(&folder).unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    compile_kernels(&folder);
    compile_programs(&folder);
    compile_for_musl(&folder);
    (folder, lock)
});

pub fn built(name: &str) -> PathBuf {
    BUILT.0.join(name)
}

fn compile_kernels(folder: &Path) {
    let nvcc = |source: &Path, flags: &str| {
        succeed(Command::new(cuda().join("bin/nvcc")).current_dir(folder).arg(source).args(flags.split(' ')))
    };
    nvcc(&repository().join("tests/hosts/kernels.cu"), "-arch=compute_80 -ptx -o kernels.ptx");
    nvcc(&repository().join("tests/hosts/static_library.cu"), "-cubin -arch=sm_90 -o static_library.cubin");
    nvcc(&repository().join("tests/hosts/declared.cu"), "-cubin -arch=sm_90 -o declared.cubin");
    let packed = "-fatbin -arch=compute_80 -code=sm_80,sm_90 -Xfatbin=-compress-all";
    for flags in [
        "-cubin -arch=sm_90 -o kernels.cubin",
        "-fatbin -arch=compute_80 -code=sm_90,compute_80 --no-compress -o plain.fatbin",
        "-fatbin -arch=compute_80 -code=sm_80,compute_80 -o ptx.fatbin",
        &format!("{packed} --compress-mode=speed -o lz4.fatbin"),
        &format!("{packed} --compress-mode=size -o zstd.fatbin"),
    ] {
        nvcc(Path::new("kernels.ptx"), flags);
    }
}

/// The C files of a folder under tests/, or that one file.
pub fn sources(name: &str) -> Vec<PathBuf> {
    let path = repository().join("tests").join(name);
    let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "c")).collect()
}

pub const C_FLAGS: &str = "-std=gnu2x -D_GNU_SOURCE -g -fPIC -pthread -Wall -Wextra -Werror";

fn compile_for_musl(folder: &Path) {
    for (name, inputs, flags) in [
        ("musl", "hosts/scenario.c hosts/musl/program.c hosts/unlinked/starter.c", ""),
        ("libmusl-driver.so", "hosts/musl/driver.c", "-shared"),
        ("libmusl-imitation.so", "hosts/musl/imitation.c", "-shared -Wl,--hash-style=sysv"),
        ("libmusl-inner.so", "hosts/libraries/chain.c", "-shared"),
        ("libmusl-outer.so", "hosts/libraries/chain.c", "-shared -Wl,--no-as-needed libmusl-inner.so"),
    ] {
        let mut cc = Command::new("musl-gcc");
        cc.current_dir(folder).args(C_FLAGS.split(' ')).args(inputs.split(' ').flat_map(sources));
        succeed(cc.args(flags.split_whitespace()).args(["-o", name]));
    }
}

fn compile_programs(folder: &Path) {
    let driver = "-shared -Wmissing-prototypes -Wl,-Bsymbolic,-z,defs,-z,nodelete,-soname,libcuda.so.1";
    for (name, inputs, flags) in [
        ("libcuda.so.1", "fakes/cuda", driver),
        ("libnvidia-ptxjitcompiler.so.1", "fakes/ptx_compiler.c", "-shared"),
        ("linked", "hosts/scenario.c hosts/linked", "libcuda.so.1"),
        ("unlinked", "hosts/scenario.c hosts/unlinked", ""),
        ("sanitized", "hosts/scenario.c hosts/linked/gpu.c hosts/linked/launches.c", "-fsanitize=address libcuda.so.1"),
        ("static", "hosts/scenario.c hosts/unlinked/starter.c", "-static"),
        ("libplugin.so", "hosts/libraries/plugin.c", "-shared libcuda.so.1"),
        ("libnewer-call.so", "hosts/libraries/newer_call.c", "-shared libcuda.so.1"),
        ("liballocations.so", "hosts/libraries/allocations.c", "-shared"),
        ("libbroken-clock.so", "hosts/libraries/broken_clock.c", "-shared"),
        ("libslow-loader.so", "hosts/libraries/slow_loader.c", "-shared"),
        ("libforking-constructor.so", "hosts/libraries/forking_constructor.c", "-shared"),
        ("libcalling-constructor.so", "hosts/libraries/calling_constructor.c", "-shared"),
        ("libpython-impostor.so", "hosts/libraries/python_impostor.c", "-shared"),
        ("libweak.so", "hosts/weak/library.c", "-shared -Wl,-z,now"),
        ("weak", "hosts/weak/program.c", "libweak.so -Wl,-z,now"),
        ("weak-fixed", "hosts/weak/program.c", "libweak.so -no-pie -Wl,-z,norelro"),
        ("weak-linked", "hosts/weak/program.c", "libweak.so -Wl,--no-as-needed libcuda.so.1"),
        ("libinner.so", "hosts/libraries/chain.c", "-shared"),
        ("libouter.so", "hosts/libraries/chain.c", "-shared -Wl,--no-as-needed libinner.so"),
        ("liblaunch-interposer.so", "hosts/libraries/launch_interposer.c", "-shared"),
        ("libdlsym-interposer.so", "hosts/libraries/dlsym_interposer.c", "-shared"),
    ] {
        let mut cc = Command::new("cc");
        cc.current_dir(folder).args(C_FLAGS.split(' '));
        cc.arg("-isystem").arg(cuda().join("include")).args(inputs.split(' ').flat_map(sources));
        succeed(cc.args(flags.split_whitespace()).args(["-o", name]));
    }
    let mut cxx = Command::new("c++");
    cxx.current_dir(folder).arg("-isystem").arg(cuda().join("include")).args(sources("fakes/cupti.cpp"));
    succeed(cxx.args("-std=c++17 -shared -fPIC -DWITH_DRIVER libcuda.so.1 -o fake-cupti.so".split(' ')));
    for name in ["libcublas.so.13", "libcublasmp.so.0", "libnccl.so.2", "libtensorrt_llm.so", "fmha_gen.so"] {
        fs::copy(folder.join("libplugin.so"), folder.join(name)).unwrap();
    }
}
