//! NVIDIA's published peaks. A data sheet's figure with an asterisk assumes sparsity, and is halved here.

use warpmeter_proto::FlopType;

pub(super) struct Product {
    /// As CUDA gives them, without `NVIDIA`.
    pub names: &'static [&'static str],
    pub sms: u32,
    /// How many fp32 instructions of threads an SM runs in a cycle.
    pub fp32_lanes: f64,
    /// Of its memory. 0 if unknown.
    pub gigabytes_per_second: f64,
    /// In the order of [`FlopType::ALL`]. 0 for none.
    pub teraflops: [f64; FlopType::COUNT],
}

const fn product(
    names: &'static [&'static str],
    sms: u32,
    gigabytes_per_second: f64,
    [fp64, fp32, fp16]: [f64; 3],
    [tensor_fp64, tf32, tensor_fp16, bf16, fp8, int8]: [f64; 6],
) -> Product {
    let teraflops = [fp64, fp32, fp16, tensor_fp64, tf32, tensor_fp16, bf16, fp8, int8];
    Product { names, sms, fp32_lanes: 128.0, gigabytes_per_second, teraflops }
}

const fn with_64_lanes(product: Product) -> Product {
    Product { fp32_lanes: 64.0, ..product }
}

const A100: [f64; 3] = [9.7, 19.5, 78.0];
const A100_TENSOR: [f64; 6] = [19.5, 156.0, 312.0, 312.0, 0.0, 624.0];
const HOPPER_SXM: [f64; 3] = [33.5, 66.9, 133.8];
const HOPPER_SXM_TENSOR: [f64; 6] = [66.9, 494.7, 989.4, 989.4, 1978.9, 1978.9];
const HOPPER_NVL: [f64; 3] = [30.0, 60.0, 120.0];
const HOPPER_NVL_TENSOR: [f64; 6] = [60.0, 417.5, 835.5, 835.5, 1670.5, 1670.5];

/// Where a data sheet gives no rate for fp64 or fp16 outside the tensor cores, it is the architecture's ratio to fp32.
#[rustfmt::skip]
pub(super) static PRODUCTS: &[Product] = &[
    // Names, SMs, GB/s, then fp64, fp32 and fp16, and then the tensor cores' fp64, tf32, fp16, bf16, fp8 and int8.
    with_64_lanes(product(&["Tesla T4"], 40, 320.0, [0.25, 8.1, 16.2], [0.0, 0.0, 65.0, 0.0, 0.0, 130.0])),

    with_64_lanes(product(&["A100-SXM4-40GB", "A100-PCIE-40GB"], 108, 1555.0, A100, A100_TENSOR)),
    with_64_lanes(product(&["A100 80GB PCIe"], 108, 1935.0, A100, A100_TENSOR)),
    with_64_lanes(product(&["A100-SXM4-80GB"], 108, 2039.0, A100, A100_TENSOR)),
    with_64_lanes(product(&["A30"], 56, 933.0, [5.2, 10.3, 41.2], [10.3, 82.0, 165.0, 165.0, 0.0, 330.0])),
    product(&["A10"], 72, 600.0, [0.49, 31.2, 31.2], [0.0, 62.5, 125.0, 125.0, 0.0, 250.0]),
    product(&["A40"], 84, 696.0, [0.58, 37.4, 37.4], [0.0, 74.8, 149.7, 149.7, 0.0, 299.3]),
    product(&["RTX A6000"], 84, 768.0, [0.6, 38.7, 38.7], [0.0, 77.4, 154.8, 154.8, 0.0, 309.7]),

    product(&["L4"], 58, 300.0, [0.47, 30.3, 30.3], [0.0, 60.0, 121.0, 121.0, 242.5, 242.5]),
    product(&["L40"], 142, 864.0, [1.41, 90.5, 90.5], [0.0, 90.5, 181.05, 181.05, 362.0, 362.0]),
    product(&["L40S"], 142, 864.0, [1.43, 91.6, 91.6], [0.0, 183.0, 362.05, 362.05, 733.0, 733.0]),
    product(&["RTX 6000 Ada Generation"], 142, 960.0, [1.42, 91.1, 91.1], [0.0, 182.1, 364.2, 364.2, 728.5, 728.5]),

    product(&["H100 PCIe"], 114, 2000.0, [25.6, 51.2, 102.4], [51.2, 378.0, 756.0, 756.0, 1513.0, 1513.0]),
    product(&["H100 NVL"], 132, 3900.0, HOPPER_NVL, HOPPER_NVL_TENSOR),
    product(&["H200 NVL"], 132, 4800.0, HOPPER_NVL, HOPPER_NVL_TENSOR),
    product(&["H100 80GB HBM3"], 132, 3350.0, HOPPER_SXM, HOPPER_SXM_TENSOR),
    product(&["H200"], 132, 4800.0, HOPPER_SXM, HOPPER_SXM_TENSOR),
    product(&["GH200 120GB", "GH200 480GB"], 132, 0.0, HOPPER_SXM, HOPPER_SXM_TENSOR),
    product(&["GH200 144G HBM3e"], 132, 4900.0, HOPPER_SXM, HOPPER_SXM_TENSOR),

    product(&["B200"], 148, 7700.0, [37.0, 75.0, 0.0], [37.0, 1100.0, 2250.0, 2250.0, 4500.0, 4500.0]),
    product(&["GB200"], 152, 8000.0, [40.0, 80.0, 0.0], [40.0, 1250.0, 2500.0, 2500.0, 5000.0, 5000.0]),
    product(&["B300 SXM6 AC"], 148, 7700.0, [1.25, 75.0, 0.0], [1.25, 1100.0, 2250.0, 2250.0, 4500.0, 150.0]),
    product(&["GB300"], 152, 8000.0, [0.0, 80.0, 0.0], [0.0, 1250.0, 2500.0, 2500.0, 5000.0, 165.0]),
    product(&["RTX PRO 6000 Blackwell Workstation Edition"], 188, 1792.0,
        [1.97, 126.0, 126.0], [0.0, 251.9, 503.8, 503.8, 1007.6, 1007.6]),
    product(&["RTX PRO 6000 Blackwell Max-Q Workstation Edition"], 188, 1792.0,
        [1.71, 109.7, 109.7], [0.0, 219.5, 438.9, 438.9, 877.9, 877.9]),

    // These are the rates with fp32 accumulation. With fp16 accumulation, fp16 and fp8 are twice as fast.
    product(&["GeForce RTX 3090"], 82, 936.0, [0.56, 35.6, 35.6], [0.0, 35.6, 71.2, 71.2, 0.0, 284.7]),
    product(&["GeForce RTX 4090"], 128, 1008.0, [1.29, 82.6, 82.6], [0.0, 82.6, 165.2, 165.2, 330.3, 660.6]),
    product(&["GeForce RTX 5090"], 170, 1792.0, [1.64, 104.8, 104.8], [0.0, 104.8, 209.5, 209.5, 419.0, 838.0]),
];

#[cfg(test)]
mod tests {
    use super::*;

    /// A slip of a digit, or a sparse figure, breaks the relation between a card's SMs, its clock and its rates.
    #[test]
    fn each_row_fits_its_architecture() {
        for Product { names, sms, fp32_lanes, teraflops, .. } in PRODUCTS {
            let (fp32, fp16) = (teraflops[FlopType::Fp32 as usize], teraflops[FlopType::TensorFp16 as usize]);
            let gigahertz = 1000.0 * fp32 / (2.0 * fp32_lanes * f64::from(*sms));
            assert!((1.4..2.7).contains(&gigahertz), "{names:?} would run at {gigahertz} GHz");
            let doublings = (fp16 / fp32).log2();
            assert!((doublings - doublings.round()).abs() < 0.21, "{names:?}");
            for (kind, factor) in [(FlopType::TensorTf32, 0.5), (FlopType::TensorFp8, 2.0)] {
                let rate = teraflops[kind as usize];
                assert!(rate == 0.0 || (rate / fp16 / factor - 1.0).abs() < 0.03, "{names:?}");
            }
        }
    }
}
