//! What the pages of `registry serve` say. The tests on real packages give them to a browser.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::GpuArch;
use serde_json::{Value, json};

use crate::support::{
    Exits, Lab,
    daemon::{Daemon, wait_until},
    page::text_of,
    wheel::{Wheel, publish_core_and_vision},
};

/// `vision` 3 is for Python 3.12 on, and its `core` needs CUDA 13.
fn lab() -> Lab {
    let lab = Lab::new();
    publish_core_and_vision(&lab);
    let wheels = [
        Wheel::new("core", "3+cu130").kernels(&lab, "core/libcore.so", &[80, 90, 120]),
        Wheel::new("core", "3+rocm7.2").amd_kernels(&lab, "core/libcore.so", &["gfx90a", "gfx1100"]),
        Wheel::new("vision", "3").requires("core==3").tag("cp312-abi3-any"),
        Wheel::new("spconv_cu120", "1").kernels(&lab, "spconv/libcore.so", &[80]),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab
}

fn answer(server: &Daemon, path: &str) -> (u16, String) {
    let answer = server.ask(&format!("GET {path}"), &[]);
    (answer.status, String::from_utf8(answer.body).unwrap())
}

#[test]
fn the_verdict_is_that_of_resolve_for_every_card() {
    let lab = lab();
    let server = lab.serve("reg");
    // `resolve` goes by a card's architecture alone, so it is asked once for each.
    let mut resolved = BTreeMap::new();
    for card in GpuArch::cards() {
        for driver in ["470.82", "570.86", "580.95"] {
            for python in ["3.9", "3.12"] {
                let page = server
                    .page(&format!("/packages/vision?gpu={}&driver={driver}&python={python}", card.replace(' ', "+")));
                let build = resolved.entry((card.parse::<GpuArch>().unwrap(), driver, python)).or_insert_with(|| {
                    lab.write("host.json", json!({"gpus": [card], "driver": driver, "python": python}).to_string());
                    let output = lab.mlpkg("resolve vision --json").output().unwrap();
                    let selected = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["selected"];
                    selected["version"].as_str().map(|version| format!("{version}+cpu"))
                });
                assert_eq!(text_of(&page, "build"), *build, "{card} {driver} {python}");
                assert!(
                    build.is_some() || (page.contains("id=\"reasons\"><li>") && page.contains("id=\"steps\"><li>"))
                );
            }
        }
    }
    assert_eq!(BTreeSet::from_iter(resolved.values()).len(), 4);
}

#[test]
fn the_form_takes_what_people_type() {
    let lab = lab();
    let server = lab.serve("reg");
    let page = server.page("/packages/core?gpu=GeForce+GTX+1080+Ti&driver=Any&python=any");
    assert_eq!(
        text_of(&page, "command").unwrap(),
        "mlpkg install core --python core-env --create --gpu 'GeForce GTX 1080 Ti'"
    );
    let (status, page) = answer(&server, "/packages/core?gpu=T4&driver=12.2");
    assert!(status == 400 && page.contains("12.2 is a version of CUDA"));
    lab.mlpkg("resolve core --driver 12.2").exits(2).says("is a version of CUDA");
    assert!(answer(&server, "/packages/core?gpu=RTX+3095").1.contains("near it: RTX 3090"));
    let page = server.page("/packages/core?gpu=T4&driver=570");
    assert!(
        page.contains("no kernels for sm_75")
            && text_of(&page, "instead").unwrap().ends_with("--driver 570 --gpu none")
    );
    lab.ok("registry yank reg core --keys keys");
    assert!(server.page("/packages/core?gpu=&driver=").contains("id=\"reasons\"><li>"));
}

#[test]
fn the_search_knows_pips_names_yanks_and_expiry() {
    let lab = lab();
    let server = lab.serve("reg");
    assert!(server.page("/?q=Spconv_cu120").contains("packages/spconv"));
    assert!(server.page("/packages/spconv-cu120").contains("<h1>spconv</h1>"));
    lab.ok("registry yank reg vision@3 --keys keys");
    assert!(server.page("/?q=vision").contains("<td>2</td>"));
    let (status, page) = answer(&server, "/packages/visoin");
    assert!(status == 404 && page.contains("packages/vision"));
    assert!(!server.page("/").contains("expired"));
    lab.ok("registry refresh reg --keys keys --expires 1s");
    wait_until(|| server.page("/").contains("This registry expired on"));
}

#[test]
fn a_host_header_stays_text() {
    let lab = lab();
    let trust = |server: &Daemon, header: &str| {
        text_of(&String::from_utf8(server.ask("GET /", &[header]).body).unwrap(), "trust").unwrap()
    };
    let server = lab.serve("reg");
    assert!(trust(&server, "X-Forwarded-Host: a;reboot").contains("add reg http://test --root"));
    assert!(trust(&server, "X-Forwarded-Proto: https").contains("add reg https://test --root"));
    let server = lab.serve("reg --name lab --url https://ml.example/pkg/");
    assert!(trust(&server, "X-Forwarded-Host: other").contains("add lab https://ml.example/pkg --root"));
    lab.mlpkg("registry serve reg --url https://a/$(x)").exits(2);
}
