//! An index on loopback with the layout of PyTorch's, and small wheels in the place of its builds.

use std::process::Command;

use super::{
    Lab,
    server::{Reply, Server},
    wheel::Wheel,
};

/// It answers whatever a smoke test asks of it.
const ANYTHING: &str = "class Anything:
    def same(self, *_, **__): return self
    __getattr__ = __call__ = __matmul__ = __add__ = same
    def __eq__(self, other): return True
def __getattr__(name):
    if name.startswith('_'): raise AttributeError(name)
    return Anything()
";
pub(crate) const LINUX: &str = "py3-none-manylinux_2_28_x86_64";

/// Adds a link to the project's page. The file lies elsewhere, and `+` is escaped.
pub(crate) fn link(lab: &Lab, variant: &str, path: &str, has_hash: bool) {
    let file = path.rsplit('/').next().unwrap();
    let project = file.split('-').next().unwrap().replace('_', "-");
    let hash = format!("#sha256={}", mlpkg_system::files::hash(&lab.path(path)).unwrap().0);
    let href =
        format!("/{}{}", path.trim_start_matches("vendor/").replace('+', "%2B"), if has_hash { &hash } else { "" });
    let page = format!("vendor/whl/{variant}/{project}/index.html");
    let earlier = std::fs::read_to_string(lab.path(&page)).unwrap_or_default();
    lab.write(page, format!("{earlier}<a href=\"{href}\">{file}</a><br/>\n"));
}

pub(crate) fn put(lab: &Lab, variant: &str, wheel: Wheel, has_hash: bool) {
    let metadata = wheel.metadata().to_owned();
    let path = wheel.save(lab, &format!("vendor/files/{variant}"));
    lab.write(format!("{path}.metadata"), metadata);
    link(lab, variant, &path, has_hash);
}

pub(crate) fn module(name: &str, version: &str) -> Wheel {
    Wheel::new(name, version)
        .tag(LINUX)
        .file(&format!("{name}/__init__.py"), format!("VERSION = {version:?}\n{ANYTHING}"))
}

pub(crate) fn torch(lab: &Lab, version: &str, sms: &[u32]) -> Wheel {
    module("torch", version).kernels(lab, "torch/lib/libtorch_cuda.so", sms)
}

/// torchaudio ends at 2.11, which pins no torch.
fn put_release(lab: &Lab, variant: &str, minor: u32, torch: Wheel, tag: &'static str) {
    let pin = format!("torch==2.{minor}.0");
    let vision = module("torchvision", &format!("0.{}.0+{variant}", minor + 15)).requires(&pin);
    let audio = module("torchaudio", &format!("2.{}.0+{variant}", minor.min(11)));
    let audio = if minor < 11 { audio.requires(&format!("{pin}+{variant}")) } else { audio };
    for (wheel, has_hash) in [(torch, minor.is_multiple_of(2)), (vision, true), (audio, false)] {
        put(lab, variant, wheel.summary(tag).tag(tag), has_hash);
    }
}

pub(crate) fn fill(lab: &Lab) {
    let older = [50, 60, 70, 75, 80, 86, 90];
    let newer = [75, 80, 86, 90, 100, 120];
    let cuda: [(&str, u32, &[u32]); 7] = [
        ("cu118", 7, &older),
        ("cu126", 7, &older),
        ("cu126", 14, &older),
        ("cu128", 7, &newer),
        ("cu128", 10, &[70, 75, 80, 86, 90, 100, 120]),
        ("cu128", 11, &newer),
        ("cu130", 16, &newer),
    ];
    for (variant, minor, sms) in cuda {
        let version = format!("2.{minor}.0+{variant}");
        put_release(lab, variant, minor, torch(lab, &version, sms), LINUX);
        put_release(lab, variant, minor, module("torch", &version), "py3-none-win_amd64");
    }
    put_release(lab, "cpu", 16, module("torch", "2.16.0+cpu"), LINUX);
    for (variant, minor) in [("rocm7.1", 13), ("rocm7.2", 13)] {
        let torch = module("torch", &format!("2.{minor}.0+{variant}")).requires("triton-rocm==3");
        let torch = torch.amd_kernels(lab, "torch/lib/libtorch_hip.so", &["gfx90a", "gfx1030", "gfx1100"]);
        put_release(lab, variant, minor, torch, LINUX);
        put(lab, variant, Wheel::new("triton_rocm", "3"), true);
    }
    put(lab, "cu126", Wheel::new("helper", "9"), true);
}

/// As the real one, it answers 403 for what it does not have.
pub(crate) fn serve(lab: &Lab, decide: impl Fn(&str, usize) -> Reply + Send + Sync + 'static) -> Server {
    let folder = lab.path("vendor");
    Server::start(
        folder.clone(),
        move |path, earlier| {
            if folder.join(path).exists() { decide(path, earlier) } else { Reply::Status(403) }
        },
    )
}

pub(crate) fn mlpkg(lab: &Lab, server: &Server, line: &str) -> Command {
    let mut command = lab.mlpkg(line);
    command.env("MLPKG_INDEX_PYTORCH", format!("{}/whl", server.url)).env("NO_PROXY", "127.0.0.1");
    command
}
