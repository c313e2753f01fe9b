//! Disks that are really full or read-only, and `kill -9` at random in a real install.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread,
    time::Instant,
};

use mlpkg_index::Sha256;

use crate::{
    mxnet::{ON_CPU_BUILD, PRODUCT},
    support::{
        Exits, Lab,
        wheel::{Wheel, noise},
    },
};

/// A mount namespace, which lasts as long as its one process.
struct Mounts<'a> {
    lab: &'a Lab,
    holder: Child,
}

impl<'a> Mounts<'a> {
    /// `demo` 1 is small, and `demo` 2 has 4 MB.
    fn new(lab: &'a Lab) -> Self {
        let wheels = [Wheel::new("demo", "1"), Wheel::new("demo", "2").file("demo/libdata.so", noise(4 << 20))];
        lab.publish(&wheels.map(|wheel| wheel.save(lab, ".")).join(" "));
        let mut command = lab.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", "echo && cat"]);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(holder.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "");
        Self { lab, holder }
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = self.lab.command("nsenter");
        command.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "--wd",
            "--target",
            &self.holder.id().to_string(),
        ]);
        command.args(["sh", "-ec", &line.replace("mlpkg ", "\"$0\" "), env!("CARGO_BIN_EXE_mlpkg")]);
        command
    }

    fn listing(&self) -> String {
        self.shell("find env | sort; find env -type f -exec sha256sum {} + | sort").exits(0).stdout
    }
}

impl Drop for Mounts<'_> {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

const WITH_DEMO_1: &str = "python3 -m venv --without-pip env; mlpkg install demo@1 --python env";
const UPGRADE: &str = "mlpkg install demo@2 --python env";

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_under_the_environment_or_the_cache() {
    for folder in ["env", "home/cache"] {
        let lab = Lab::new();
        let mounts = Mounts::new(&lab);
        mounts.shell(&format!("mkdir -p {folder}; mount -t tmpfs -o size=2m small {folder}; {WITH_DEMO_1}")).exits(0);
        let before = mounts.listing();
        mounts.shell(UPGRADE).exits(1).says("No space left").says("make room");
        assert_eq!(mounts.listing(), before);
        mounts.shell("mlpkg verify --python env").exits(0);

        // The cache is on another file system, so the library is a copy.
        mounts.shell(&format!("mount -o remount,size=20m {folder}; {UPGRADE}; mlpkg verify --python env")).exits(0);
        assert_eq!(mounts.shell("stat -c %h env/lib/*/site-packages/demo/libdata.so").exits(0).stdout, "1\n");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_under_a_registry() {
    let lab = Lab::new();
    let mounts = Mounts::new(&lab);
    mounts.shell("mkdir usb; mount -t tmpfs -o size=3m small usb; mlpkg mirror usb demo@1 --keys keys").exits(0);
    let lines = ["mirror usb demo@2 --keys keys", "registry publish usb demo-2-py3-none-any.whl --keys keys"];
    for line in lines {
        mounts.shell(&format!("mlpkg {line}")).exits(1).says("No space left").says("make room");
        assert_eq!(mounts.shell("mlpkg registry check usb --json").exits(0).json()["blobs"], 2);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_read_only_environment() {
    let lab = Lab::new();
    let mounts = Mounts::new(&lab);
    // The work folder is as a run leaves it that is killed before its commit.
    mounts.shell(&format!("{WITH_DEMO_1}; mkdir env/.mlpkg-work; mount --bind -o ro env env")).exits(0);
    let before = mounts.listing();
    for line in [UPGRADE, "mlpkg uninstall demo --python env"] {
        mounts.shell(line).exits(1).says("Read-only file system").says("that you can write to");
    }
    mounts.shell("mlpkg verify --python env; mlpkg install demo@1 --python env").exits(0).says("already installed");
    assert_eq!(mounts.listing(), before);

    mounts.shell("umount env; touch env/.mlpkg-work/journal.json; mount --bind -o ro env env").exits(0);
    mounts.shell("mlpkg verify --python env").exits(1).says("was cut short, and cannot be undone");
}

#[test]
#[ignore = "downloads real packages"]
fn long_two_hundred_kills_at_random() {
    const INSTALL: &str = "install mxnet@1.9+cpu --python env";
    let lab = Lab::with_upstream();
    lab.ok("mirror usb mxnet@1.9+cpu --keys keys --for python");
    lab.ok("registry add usb usb --root usb/root.json");
    lab.venv(false);
    let mut states = vec![lab.snapshot()];
    let copy = |from: &str, to: &str| {
        let _ = fs::remove_dir_all(lab.path(to));
        lab.command("cp").args(["-a", from, to]).exits(0);
    };
    copy("env", "0");
    // Each with the state that it starts from, and whether the cache is empty.
    let offline = format!("{INSTALL} --offline");
    let reinstall = format!("{offline} --no-deps --reinstall");
    let jobs =
        [(INSTALL, 0, true), (&offline, 0, false), (&reinstall, 1, false), ("uninstall mxnet --python env", 1, false)];
    let prepare = |start: usize, is_cold: bool| {
        copy(&start.to_string(), "env");
        is_cold.then(|| lab.ok("cache clean"));
    };
    let mut results = Vec::new();
    for (line, start, is_cold) in jobs {
        prepare(start, is_cold);
        let started = Instant::now();
        lab.ok(line);
        results.push((started.elapsed(), lab.snapshot()));
        if is_cold {
            assert_eq!(lab.python(&format!("import sys; sys.dont_write_bytecode = True; {PRODUCT}")), ON_CPU_BUILD);
            copy("env", "1");
            states.push(lab.snapshot());
        }
    }

    let mut kills = 0;
    let mut restored = 0;
    let mut finished = 0;
    for round in 0u32.. {
        let job = if round % 10 == 0 { 0 } else { 1 + round as usize % 3 };
        let seed = Sha256::of(round.to_le_bytes()).0;
        let ((line, start, is_cold), (time, new)) = (jobs[job], &results[job]);
        prepare(start, is_cold);
        let mut child = lab.mlpkg(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        thread::sleep(time.mul_f64(f64::from(u16::from_le_bytes([seed[0], seed[1]])) / 65536.0));
        child.kill().unwrap();
        let code = child.wait().unwrap().code();
        assert!(matches!(code, None | Some(0)), "round {round}: {code:?}");
        restored += usize::from(lab.ok("verify --python env").stderr.contains("cut short"));
        let found = lab.snapshot();
        assert!(found == *new || (code.is_none() && found == states[start]), "round {round}: {line}");
        if is_cold {
            lab.ok(line);
            assert!(lab.snapshot() == *new, "round {round}, then again");
        }
        kills += usize::from(code.is_none());
        finished += usize::from(code.is_none() && found == *new);
        if kills == 200 {
            break;
        }
    }
    println!("of 200 kills, {restored} cut a commit short, and {finished} came after it");
    assert!(restored > 0 && finished > 0);
}
