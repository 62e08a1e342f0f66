//! The code that is taken from each kind of image.

use std::sync::LazyLock;

use warpmeter_sass::Decline;
use warpmeter_sass::image::{self, Format};

use crate::tools;

const SOURCE: &str = "extern \"C\" __global__ void mark(int* out) { out[threadIdx.x] = __CUDA_ARCH__; }";
const EVERY_TARGET: &str = "-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90,code=[sm_90,compute_90] -gencode=arch=compute_100,code=sm_100";

/// The same fatbin, uncompressed, with LZ4 and with zstd.
pub static FATBINS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    [
        "--compress-mode=none",
        "--compress-mode=speed -Xfatbin=-compress-all",
        "--compress-mode=size -Xfatbin=-compress-all",
    ]
    .map(|compression| tools::compile(&format!("-fatbin {EVERY_TARGET} {compression}"), SOURCE))
});

fn chosen(image: &[u8], capability: u32, only_ptx: bool) -> Result<(Format, Vec<u8>), Decline> {
    let [code] = &image::code_for(image, capability, only_ptx)?[..] else { panic!("more than one entry") };
    Ok((code.format, code.decompress(&image[code.range.clone()])?.into_owned()))
}

fn ptx_target(image: &[u8], capability: u32, only_ptx: bool) -> String {
    let (format, text) = chosen(image, capability, only_ptx).unwrap();
    assert_eq!(format, Format::Ptx);
    String::from_utf8_lossy(&text).lines().find_map(|line| line.strip_prefix(".target ")).unwrap().to_owned()
}

#[test]
fn every_compression_gives_the_cubin_for_the_gpu() {
    let cubin = tools::compile("-cubin -arch=sm_90", SOURCE);
    let expected = &cubin[tools::section(&cubin, ".text.mark")];
    assert!(FATBINS[2].len() < FATBINS[1].len() && FATBINS[1].len() < FATBINS[0].len(), "they are not packed");
    for image in FATBINS.iter().chain([&cubin]) {
        let (format, found) = chosen(image, 90, false).unwrap();
        assert_eq!((format, &found[tools::section(&found, ".text.mark")]), (Format::Cubin, expected));
    }
}

#[test]
fn one_kernel_can_be_unpacked_with_its_callees_and_without_the_others() {
    let source = "__device__ __noinline__ int callee(int n) { return n * n + clock(); }
        extern \"C\" __global__ void first(int* out) { *out = callee(*out); }
        extern \"C\" __global__ void second(int* out) { out[1] = callee(*out); }";
    let image = tools::compile("-fatbin -arch=sm_90 -G --compress-mode=size -Xfatbin=-compress-all", source);
    let code = &image::code_for(&image, 90, false).unwrap()[0];
    let packed = &image[code.range.clone()];
    for (symbol, other) in [("first", ".text.second"), ("second", ".text.first")] {
        let mut expected = code.decompress(packed).unwrap().into_owned();
        let other = tools::section(&expected, other);
        expected[other].fill(0);
        assert!(code.decompress_kernel(packed, symbol).unwrap() == expected, "{symbol}");
    }
    assert!((0..packed.len() - 8).step_by(7).all(|length| code.decompress_kernel(&packed[..length], "first").is_err()));
}

#[test]
fn without_a_cubin_the_newest_ptx_that_fits_is_taken() {
    for image in &*FATBINS {
        assert_eq!(ptx_target(image, 120, false), "sm_90");
        assert_eq!(ptx_target(image, 90, true), "sm_90");
        assert_eq!(ptx_target(image, 89, true), "sm_80");
        assert_eq!(chosen(image, 75, false).unwrap_err(), Decline::NoCode(75));
    }
    assert_eq!(ptx_target(&tools::compile("-ptx -arch=sm_90", SOURCE), 90, false), "sm_90");
}

#[test]
fn code_for_one_architecture_alone_is_preferred_there_and_useless_elsewhere() {
    let image = tools::compile(
        "-fatbin -gencode=arch=compute_90a,code=compute_90a -gencode=arch=compute_90,code=compute_90",
        SOURCE,
    );
    assert_eq!(ptx_target(&image, 90, false), "sm_90a");
    assert_eq!(ptx_target(&image, 100, false), "sm_90");
}

#[test]
fn ptx_comes_with_the_options_that_it_was_built_with() {
    let image = tools::compile("-fatbin -gencode=arch=compute_90,code=compute_90 -maxrregcount=40", SOURCE);
    assert!(image::code_for(&image, 90, false).unwrap()[0].options.contains("maxrregcount=40"));
}

#[test]
fn an_images_length_is_found_without_reading_past_it() {
    for image in FATBINS.iter().chain(tools::CORPUS.iter().map(|(_, cubin)| cubin)) {
        assert_eq!(image::length(|length| &image[..length]), Ok(Some(image.len())));
    }
    assert_eq!(image::length(|length| &b"//\n.version 9.0"[..length]), Ok(None));
}
