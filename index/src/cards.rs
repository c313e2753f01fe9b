//! A GPU as users name it: by its architecture, or by the name of its card.

use std::{fmt, str::FromStr};

use serde::Serialize;
use serde_with::DeserializeFromStr;

use crate::{Error, Result, cuda::Sm, rocm::Gfx, text};

const MAX_NEAR: usize = 8;
const BRANDS: [&str; 7] = ["amd", "geforce", "instinct", "jetson", "nvidia", "radeon", "tesla"];
/// A name also stands for its Ti, Super, XT and laptop forms, and for any memory size.
const CARDS: &[(&str, &[&str])] = &[
    ("35", &["K40"]),
    ("37", &["K80"]),
    ("50", &["GTX 750", "Quadro K620", "Quadro K2200"]),
    ("52", &["GTX 950", "GTX 960", "GTX 970", "GTX 980", "M40", "M60"]),
    ("60", &["P100"]),
    (
        "61",
        &[
            "GTX 1050",
            "GTX 1060",
            "GTX 1070",
            "GTX 1080",
            "P4",
            "P40",
            "Titan Xp",
            "Quadro P4000",
            "Quadro P5000",
            "Quadro P6000",
        ],
    ),
    ("70", &["V100", "V100S", "Titan V"]),
    (
        "75",
        &[
            "T4",
            "GTX 1650",
            "GTX 1660",
            "RTX 2060",
            "RTX 2070",
            "RTX 2080",
            "Titan RTX",
            "Quadro RTX 4000",
            "Quadro RTX 5000",
            "Quadro RTX 6000",
            "Quadro RTX 8000",
        ],
    ),
    ("80", &["A30", "A100", "A800"]),
    (
        "86",
        &[
            "A2",
            "A10",
            "A10G",
            "A16",
            "A40",
            "RTX 3050",
            "RTX 3060",
            "RTX 3070",
            "RTX 3080",
            "RTX 3090",
            "RTX A2000",
            "RTX A4000",
            "RTX A4500",
            "RTX A5000",
            "RTX A5500",
            "RTX A6000",
        ],
    ),
    ("87", &["Orin"]),
    (
        "89",
        &[
            "L4",
            "L20",
            "L40",
            "L40S",
            "RTX 4050",
            "RTX 4060",
            "RTX 4070",
            "RTX 4080",
            "RTX 4090",
            "RTX 2000 Ada",
            "RTX 4000 Ada",
            "RTX 5000 Ada",
            "RTX 6000 Ada",
        ],
    ),
    ("90", &["H20", "H100", "H200", "H800", "GH200"]),
    ("100", &["B100", "B200", "GB200"]),
    ("103", &["B300", "GB300"]),
    (
        "120",
        &["RTX 5050", "RTX 5060", "RTX 5070", "RTX 5080", "RTX 5090", "RTX PRO 4000", "RTX PRO 5000", "RTX PRO 6000"],
    ),
    ("121", &["GB10", "DGX Spark"]),
    ("gfx900", &["MI25", "RX Vega 56", "RX Vega 64"]),
    ("gfx906", &["MI50", "MI60", "VII"]),
    ("gfx908", &["MI100"]),
    ("gfx90a", &["MI210", "MI250", "MI250X"]),
    ("gfx942", &["MI300", "MI300A", "MI300X", "MI325X"]),
    ("gfx950", &["MI350X", "MI355X"]),
    ("gfx1010", &["RX 5600", "RX 5700"]),
    ("gfx1030", &["RX 6800", "RX 6900", "RX 6950", "PRO W6800"]),
    ("gfx1031", &["RX 6700", "RX 6750"]),
    ("gfx1032", &["RX 6600", "RX 6650"]),
    ("gfx1100", &["RX 7900", "PRO W7800", "PRO W7900"]),
    ("gfx1101", &["RX 7700", "RX 7800"]),
    ("gfx1102", &["RX 7600"]),
    ("gfx1103", &["780M"]),
    ("gfx1150", &["890M"]),
    ("gfx1151", &["8060S"]),
    ("gfx1200", &["RX 9060"]),
    ("gfx1201", &["RX 9070", "AI PRO R9700"]),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, DeserializeFromStr)]
#[serde(untagged)]
pub enum GpuArch {
    Nvidia(Sm),
    Amd(Gfx),
}

impl GpuArch {
    /// The name of each card that is known.
    pub fn cards() -> impl Iterator<Item = &'static str> {
        CARDS.iter().flat_map(|(_, names)| names.iter().copied())
    }
}

/// Without the brand. `RTX3090Ti` has the words of `RTX 3090 Ti`.
fn words(name: &str) -> Vec<String> {
    let lower = name.to_ascii_lowercase();
    let mut words = Vec::new();
    for word in lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        let series = ["gtx", "rtx", "rx"].into_iter().find(|series| word.starts_with(series));
        let rest = &word[series.map_or(0, str::len)..];
        let form = ["ti", "super", "xtx", "xt"].into_iter().find(|form| rest.ends_with(form));
        words.extend(series.into_iter().chain([&rest[..rest.len() - form.map_or(0, str::len)]]).chain(form));
    }
    words.into_iter().filter(|word| !word.is_empty() && !BRANDS.contains(word)).map(str::to_owned).collect()
}

fn card(text: &str) -> Result<GpuArch> {
    let asked = words(text);
    let all = || CARDS.iter().flat_map(|(arch, names)| names.iter().map(move |name| (*arch, *name, words(name))));
    let exact = all().filter(|(.., own)| asked.starts_with(own)).max_by_key(|(.., own)| own.len());
    let holding =
        Vec::from_iter(all().filter(|(.., own)| !asked.is_empty() && asked.iter().all(|word| own.contains(word))));
    match (exact, &holding[..]) {
        (Some((arch, ..)), _) => arch.parse(),
        // A series is left out, as in `3090`.
        (None, [(arch, _, own)]) if own.last() == asked.last() => arch.parse(),
        (None, []) => {
            let own = asked.concat();
            let shared =
                |theirs: &[String]| own.bytes().zip(theirs.concat().bytes()).take_while(|(a, b)| a == b).count();
            let best = all().map(|(.., theirs)| shared(&theirs)).max().unwrap_or_default().max(1);
            let near = all().filter(|(.., theirs)| shared(theirs) == best).map(|(_, name, _)| name);
            Err(refusal(format!("`{text}` is not a GPU that mlpkg knows"), near.collect()))
        }
        (None, _) => {
            Err(refusal(format!("`{text}` may be several GPUs"), holding.iter().map(|(_, name, _)| *name).collect()))
        }
    }
}

fn refusal(message: String, near: Vec<&str>) -> Error {
    let near = if near.is_empty() { None } else { Some(text::list(near.iter().take(MAX_NEAR))) };
    Error::usage(message)
        .because_of(near.map(|names| format!("near it: {names}")))
        .hint("give a card's name, a compute capability such as sm61 or 8.6, or an AMD target such as gfx1100")
}

impl FromStr for GpuArch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        if lower.starts_with("gfx") {
            let gfx: Gfx = lower.parse()?;
            if !gfx.is_processor() {
                return Err(Error::usage(format!("`{text}` is a family of GPUs")).hint("name one, as in gfx1030"));
            }
            return Ok(Self::Amd(gfx));
        }
        match text.parse() {
            Ok(sm) => Ok(Self::Nvidia(sm)),
            Err(error) if lower.starts_with("sm") => Err(error),
            Err(_) => card(text),
        }
    }
}

impl fmt::Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia(sm) => sm.fmt(f),
            Self::Amd(gfx) => gfx.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_known_as_people_and_drivers_spell_it() {
        let rows = [
            ("V100", "sm_70"),
            ("Tesla V100-PCIE-32GB", "sm_70"),
            ("NVIDIA GeForce RTX 3090 Ti", "sm_86"),
            ("rtx3090ti", "sm_86"),
            ("3090", "sm_86"),
            ("a10", "sm_86"),
            ("A100-SXM4-80GB", "sm_80"),
            ("A6000", "sm_86"),
            ("Quadro RTX 6000", "sm_75"),
            ("RTX 6000 Ada Generation", "sm_89"),
            ("RTX PRO 6000 Blackwell", "sm_120"),
            ("MI250", "gfx90a"),
            ("AMD Radeon RX 7900 XTX", "gfx1100"),
            ("8.6", "sm_86"),
            ("GFX90A:xnack+", "gfx90a:xnack+"),
        ];
        for (name, arch) in rows {
            assert_eq!(name.parse::<GpuArch>().unwrap().to_string(), arch, "{name}");
        }
        for (arch, names) in CARDS {
            assert!(names.iter().all(|name| name.parse::<GpuArch>().unwrap() == arch.parse().unwrap()), "{arch}");
        }
    }

    #[test]
    fn an_unknown_or_ambiguous_name_gets_the_near_ones() {
        let rows = [
            ("RTX 6000", "Quadro RTX 6000, RTX 6000 Ada, RTX PRO 6000"),
            ("Titan", "Titan Xp, Titan V, Titan RTX"),
            ("RTX 3095", "RTX 3090"),
            ("MI260", "MI25, MI210, MI250, MI250X"),
        ];
        for (name, near) in rows {
            assert_eq!(name.parse::<GpuArch>().unwrap_err().causes, [format!("near it: {near}")], "{name}");
        }
    }
}
