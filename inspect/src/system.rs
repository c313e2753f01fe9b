//! The libraries that come with each system, and so are never to blame.

use mlpkg_index::Os;

/// Without `.dll`. On Windows itself, `System32` has the say on the rest.
const WINDOWS: &str = "advapi32 authz avicap32 avrt bcrypt bcryptprimitives cabinet cfgmgr32 clusapi combase comctl32 \
    comdlg32 credui crypt32 cryptbase cryptui d2d1 d3d9 d3d10 d3d11 d3d12 d3dcompiler_47 dbgeng dbghelp dcomp dhcpcsvc \
    directml dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 gdi32 gdiplus glu32 hid imagehlp imm32 iphlpapi kernel32 \
    kernelbase mf mfplat mfreadwrite mpr mscoree msi msimg32 msvcp_win msvcrt msvfw32 mswsock ncrypt netapi32 normaliz \
    ntdll odbc32 ole32 oleacc oleaut32 opengl32 pathcch pdh powrprof propsys psapi rpcrt4 secur32 setupapi shcore shell32 \
    shlwapi sspicli ucrtbase uiautomationcore urlmon user32 userenv usp10 uxtheme version wevtapi windowscodecs winhttp \
    wininet winmm winscard winspool.drv wintrust winusb wldap32 ws2_32 wsock32 wtsapi32";
const LINUX: [&str; 12] = [
    "ld-linux",
    "libc.",
    "libm.",
    "libmvec.",
    "libdl.",
    "libpthread.",
    "librt.",
    "libutil.",
    "libresolv.",
    "libgcc_s.",
    "libstdc++.",
    "libz.",
];

/// API sets and macOS's own libraries are not even files.
pub fn is_always_there(os: Os, library: &str) -> bool {
    match os {
        Os::Linux => false,
        Os::MacOs => library.starts_with("/usr/lib/") || library.starts_with("/System/"),
        Os::Windows => {
            let name = library.to_lowercase();
            name.starts_with("api-ms-")
                || name.starts_with("ext-ms-")
                || WINDOWS.split(' ').any(|own| own == name.trim_end_matches(".dll"))
        }
    }
}

/// For a system that cannot be looked at: its runtimes, and the interpreter that loads a module.
pub fn is_usually_there(os: Os, library: &str) -> bool {
    let name = library.to_lowercase();
    match os {
        Os::Linux => LINUX.iter().any(|start| library.starts_with(start)),
        Os::MacOs => false,
        Os::Windows => {
            name.starts_with("python3") || ["r.dll", "rblas.dll", "rlapack.dll", "jvm.dll"].contains(&name.as_str())
        }
    }
}

/// Most Windows machines have these, though Windows does not bring them.
pub fn is_visual_cpp_runtime(library: &str) -> bool {
    ["vcruntime1", "msvcp1", "msvcr1", "vcomp1", "concrt1"]
        .iter()
        .any(|start| library.to_lowercase().starts_with(start))
}
