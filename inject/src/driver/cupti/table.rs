//! CUPTI's calls, each with the one structure that it takes. The fields have their names from the headers.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;

use crate::driver::Context;

pub const RANGE_PROFILER: u32 = 0;
pub const USER_RANGE: u32 = 2;
pub const USER_REPLAY: u32 = 3;

/// The structure of the entry point named `SYMBOL`.
pub trait Call {
    const SYMBOL: &CStr;
}

macro_rules! table {
    ($($symbol:ident($header:ident as $name:ident) { $($field:ident: $kind:ty),* })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                pub structSize: usize,
                pub pPriv: *mut c_void,
                $(pub $field: $kind,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // CUPTI tells versions apart by where the last field ends, without the padding after it.
                    let ends = [2 * size_of::<usize>(), $(offset_of!(Self, $field) + size_of::<$kind>()),*];
                    Self { structSize: ends[ends.len() - 1], pPriv: Default::default(), $($field: Default::default()),* }
                }
            }

            impl Call for $name {
                const SYMBOL: &CStr = crate::sys::c_name!($symbol);
            }
        )*

        pub const SYMBOLS: &[&CStr] = &[$($name::SYMBOL),*];

        /// Conditions in C++ that hold if the table agrees with the headers.
        #[cfg(test)]
        pub fn conditions() -> Vec<String> {
            let mut all = Vec::new();
            $(
                let (symbol, header) = (stringify!($symbol), concat!("CUpti_", stringify!($header), "_Params"));
                all.push(format!("std::is_same_v<decltype({symbol}), CUptiResult({header}*)>"));
                all.push(format!("sizeof({header}) == {}", size_of::<$name>()));
                all.push(format!("{header}_STRUCT_SIZE == {}", $name::default().structSize));
                $(
                    let field = stringify!($field);
                    all.push(format!("offsetof({header}, {field}) == {}", offset_of!($name, $field)));
                    all.push(format!("sizeof({header}::{field}) == {}", size_of::<$kind>()));
                )*
            )*
            all
        }
    };
}

table! {
    cuptiProfilerInitialize(Profiler_Initialize as Initialize) {}
    cuptiDeviceGetChipName(Device_GetChipName as ChipName) { deviceIndex: usize, pChipName: *const c_char }

    cuptiProfilerHostInitialize(Profiler_Host_Initialize as CreateHost) {
        profilerType: u32, pChipName: *const c_char, pCounterAvailabilityImage: *const u8, pHostObject: usize
    }
    cuptiProfilerHostDeinitialize(Profiler_Host_Deinitialize as DestroyHost) { pHostObject: usize }
    cuptiProfilerHostConfigAddMetrics(Profiler_Host_ConfigAddMetrics as AddMetrics) {
        pHostObject: usize, ppMetricNames: *const *const c_char, numMetrics: usize
    }
    cuptiProfilerHostGetConfigImageSize(Profiler_Host_GetConfigImageSize as ConfigSize) {
        pHostObject: usize, configImageSize: usize
    }
    cuptiProfilerHostGetConfigImage(Profiler_Host_GetConfigImage as FillConfig) {
        pHostObject: usize, configImageSize: usize, pConfigImage: *mut u8
    }
    cuptiProfilerHostGetNumOfPasses(Profiler_Host_GetNumOfPasses as Passes) {
        configImageSize: usize, pConfigImage: *mut u8, numOfPasses: usize
    }
    cuptiProfilerHostEvaluateToGpuValues(Profiler_Host_EvaluateToGpuValues as Evaluate) {
        pHostObject: usize, pCounterDataImage: *const u8, counterDataImageSize: usize, rangeIndex: usize,
        ppMetricNames: *const *const c_char, numMetrics: usize, pMetricValues: *mut f64
    }

    cuptiRangeProfilerEnable(RangeProfiler_Enable as Enable) { ctx: Context, pRangeProfilerObject: usize }
    cuptiRangeProfilerDisable(RangeProfiler_Disable as Disable) { pRangeProfilerObject: usize }
    cuptiRangeProfilerGetCounterDataSize(RangeProfiler_GetCounterDataSize as DataSize) {
        pRangeProfilerObject: usize, pMetricNames: *const *const c_char, numMetrics: usize, maxNumOfRanges: usize,
        maxNumRangeTreeNodes: u32, counterDataSize: usize
    }
    cuptiRangeProfilerCounterDataImageInitialize(RangeProfiler_CounterDataImage_Initialize as ClearData) {
        pRangeProfilerObject: usize, counterDataSize: usize, pCounterData: *mut u8
    }
    cuptiRangeProfilerSetConfig(RangeProfiler_SetConfig as Configure) {
        pRangeProfilerObject: usize, configSize: usize, pConfig: *const u8, counterDataImageSize: usize,
        pCounterDataImage: *mut u8, range: u32, replayMode: u32, maxRangesPerPass: usize, numNestingLevels: u16,
        minNestingLevel: u16, passIndex: usize, targetNestingLevel: u16
    }
    cuptiRangeProfilerStart(RangeProfiler_Start as Start) { pRangeProfilerObject: usize }
    cuptiRangeProfilerPushRange(RangeProfiler_PushRange as Push) {
        pRangeProfilerObject: usize, pRangeName: *const c_char
    }
    cuptiRangeProfilerPopRange(RangeProfiler_PopRange as Pop) { pRangeProfilerObject: usize }
    cuptiRangeProfilerStop(RangeProfiler_Stop as Stop) {
        pRangeProfilerObject: usize, passIndex: usize, targetNestingLevel: usize, isAllPassSubmitted: u8
    }
    cuptiRangeProfilerDecodeData(RangeProfiler_DecodeData as Decode) {
        pRangeProfilerObject: usize, numOfRangeDropped: usize
    }
    cuptiRangeProfilerGetCounterDataInfo(RangeProfiler_GetCounterDataInfo as Ranges) {
        pCounterDataImage: *const u8, counterDataImageSize: usize, numTotalRanges: usize
    }
}
