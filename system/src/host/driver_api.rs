//! The CUDA driver API. It is slower to start than NVML, but it alone knows CUDA's own order of GPUs.
#![allow(unsafe_code, reason = "calls a C library")]

use std::ffi::{CStr, c_char, c_int, c_uint};

use libloading::Library;
use mlpkg_index::{Gpu, cuda::Sm};

use super::driver::{GpuReport, cuda_version, library_candidates};

const STUB_LIBRARY: c_int = 34;
const NO_DEVICE: c_int = 100;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

/// The GPUs that CUDA programs will see. `None` if there is no driver library, or only a stub of one.
pub(super) fn probe() -> Option<GpuReport> {
    // SAFETY: loading runs the driver's initialisers, and this process exists to take that risk.
    let library =
        library_candidates("libcuda.so.1", "nvcuda.dll").iter().find_map(|path| unsafe { Library::new(path) }.ok())?;
    // SAFETY: the signatures are those of cuda.h, and every pointer is to a live value of the stated size.
    let report = unsafe {
        let init = library.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit").ok()?;
        let get_version = library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDriverGetVersion").ok()?;
        let get_count = library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount").ok()?;
        let get_device = library.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet").ok()?;
        let get_name =
            library.get::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(b"cuDeviceGetName").ok()?;
        let get_attribute =
            library.get::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>(b"cuDeviceGetAttribute").ok()?;

        let list = || {
            let check = |status| if status == 0 { Ok(()) } else { Err(status) };
            let mut version = 0;
            let mut count = 0;
            let mut gpus = Vec::new();
            match init(0) {
                NO_DEVICE => {}
                status => check(status).and_then(|()| check(get_count(&mut count)))?,
            }
            check(get_version(&mut version))?;
            for index in 0..count {
                let mut device = 0;
                let mut major = 0;
                let mut minor = 0;
                let mut name = [0_u8; 256];
                check(get_device(&mut device, index))?;
                check(get_attribute(&mut major, CAPABILITY_MAJOR, device))?;
                check(get_attribute(&mut minor, CAPABILITY_MINOR, device))?;
                check(get_name(name.as_mut_ptr().cast(), 255, device))?;
                let name = CStr::from_bytes_until_nul(&name).ok().map(|name| name.to_string_lossy().into_owned());
                gpus.push(Gpu { name, sm: Sm::new(major.unsigned_abs(), minor.unsigned_abs()), uuid: None });
            }
            Ok((version, gpus))
        };
        match list() {
            // A hand-made stub answers "success" and fills nothing in.
            Err(STUB_LIBRARY) | Ok((0, _)) => None,
            Err(status) => Some(GpuReport::broken(format!("the CUDA driver API fails with error {status}"))),
            Ok((version, gpus)) => Some(GpuReport { cuda: Some(cuda_version(version)), gpus, ..GpuReport::default() }),
        }
    };
    // Its threads may still be running.
    std::mem::forget(library);
    report
}
