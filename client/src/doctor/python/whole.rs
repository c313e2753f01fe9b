//! What the judge says of a distribution as a whole, and no single file shows.

use std::path::PathBuf;

use mlpkg_index::{
    Result, WheelFacts,
    cuda::NvidiaLibrary,
    resolve::{Fit, Reason},
};
use mlpkg_inspect::Libraries;
use mlpkg_system::loader::Loader;

use super::members::Members;
use crate::{
    doctor::{Fault, FaultKind, examiner::Examiner, gpu},
    measured,
};

/// `files` are its libraries that are always loaded.
pub(super) fn check(
    members: &Members<'_>,
    position: usize,
    files: &[PathBuf],
    loader: &Loader,
    examiner: &mut Examiner,
) -> Result<()> {
    let distribution = members.all[position].distribution;
    let name = &distribution.name;
    let title = format!("{name} {}", distribution.version);
    let host = examiner.host.clone();
    let places = Vec::from_iter(files.iter().filter_map(|path| distribution.place_of(path)));
    let open = |place: &str| Ok(loader.open(&distribution.site().join(place)).as_deref().cloned());
    let (code, _) = Libraries::read(places.iter().map(String::as_str), &host, open).sum_up(name);
    let mut facts = WheelFacts { code, requires: distribution.requires.clone() };
    measured::correct(&mut facts, name, &host)?;
    if let Fit::WillNotRun(Reason::CpuFeature, why) = facts.code.fit(&host, None) {
        let fix = format!("install a build of {name} for an older CPU");
        examiner.add(Fault::new(
            FaultKind::CpuFeature,
            &distribution.path,
            format!("{title} does not run: {why}"),
            fix,
        ));
    }

    if !host.default_amd_gpus().is_empty() {
        // Its plugins for ROCm count here.
        let all = members.all[position].libraries.iter();
        let amd = Vec::from_iter(all.filter_map(|path| loader.open(path)?.amd_kernels(&path.to_string_lossy())));
        if let Some(fault) = gpu::check_amd_code(&host, &amd) {
            examiner.add(fault);
        }
    }

    // Its code makes the names of NVIDIA's libraries as it runs. cuBLAS, whose name is sure, stands for all.
    let cublas =
        Vec::from_iter(facts.majors_of_extras().into_iter().map(|major| (major, format!("libcublas.so.{major}"))));
    let wheel_of = |(major, library): &(u32, String)| NvidiaLibrary::of(library)?.wheel(*major);
    let is_there = |one: &(u32, String)| {
        loader.path_of(&one.1).is_some() || wheel_of(one).is_some_and(|wheel| members.has(&wheel))
    };
    if let Some(newest) = cublas.last()
        && !host.gpus.is_empty()
        && !cublas.iter().any(is_there)
    {
        let library = &newest.1;
        let detail = format!("{library} is missing, and {title} computes on no GPU without it");
        let fix = format!("install the extra of {name} that has {}", wheel_of(newest).unwrap_or_default());
        let fault = Fault::new(FaultKind::MissingLibrary, &distribution.path, detail, fix);
        examiner.add(Fault { library: Some(library.clone()), ..fault });
    }
    Ok(())
}
