//! What `hook r` does to a profile, and whether R obeys it.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Exits, Lab};

/// The lab is the project, and `user/` the user's home.
fn in_project(lab: &Lab, flags: &str) -> Command {
    at_home(lab, lab.mlpkg(&format!("hook r --project . {flags}")))
}

fn at_home(lab: &Lab, mut command: Command) -> Command {
    command.env_remove("R_PROFILE_USER").env("HOME", lab.path("user"));
    command
}

#[test]
#[ignore = "needs R"]
fn removing_the_hook_restores_every_byte() {
    let profiles: [Option<&[u8]>; 5] =
        [None, Some(b""), Some(b"a <- 1"), Some(b"a <- 1\r\n\r\n"), Some(b"# caf\xe9\n")];
    for profile in profiles {
        let lab = Lab::new();
        profile.inspect(|bytes| lab.write(".Rprofile", bytes));
        in_project(&lab, "--remove").exits(0).says("has no hook");
        in_project(&lab, "").exits(0).says("Hooked");
        in_project(&lab, "").exits(0).says("already hooked");
        assert!(String::from_utf8_lossy(&fs::read(lab.path(".Rprofile")).unwrap()).contains("install.packages <- "));
        in_project(&lab, "--remove").exits(0).says("Took the hook out");
        assert_eq!(fs::read(lab.path(".Rprofile")).ok().as_deref(), profile);
    }
}

#[test]
#[ignore = "needs R"]
fn what_the_user_changed_meanwhile_stays() {
    let lab = Lab::new();
    lab.write("dotfiles/profile", "");
    fs::set_permissions(lab.path("dotfiles/profile"), fs::Permissions::from_mode(0o600)).unwrap();
    fs::remove_file(lab.path("profile.R")).unwrap();
    std::os::unix::fs::symlink("dotfiles/profile", lab.path("profile.R")).unwrap();
    lab.ok("hook r");
    let hooked = fs::read_to_string(lab.path("profile.R")).unwrap();

    lab.write("profile.R", hooked.replace("# <<<", "#"));
    lab.mlpkg("hook r --remove").exits(1).says("do not pair up");
    lab.write(
        "profile.R",
        format!("before\n{}after\n", hooked.replace("# <<<", "inside\n# <<<")).replace('\n', "\r\n"),
    );
    lab.ok("hook r --remove");
    assert_eq!(fs::read_to_string(lab.path("dotfiles/profile")).unwrap(), "before\r\ninside\r\nafter\r\n");
    assert!(lab.path("profile.R").is_symlink());
    assert_eq!(fs::metadata(lab.path("profile.R")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
#[ignore = "needs R"]
fn a_new_profile_in_a_project_keeps_the_users_in_force() {
    let lab = Lab::new();
    lab.write("user/.Rprofile", "options(repos = 'file:private')\n");
    in_project(&lab, "").exits(0);
    let mut r = at_home(&lab, lab.command("Rscript"));
    r.args(["-e", "cat(getOption('repos'), find('install.packages')[1])"]).exits(0).says("file:private mlpkg:hook");
}

#[test]
#[ignore = "needs R"]
fn the_hook_goes_where_r_reads_it_or_fails() {
    let lab = Lab::new();
    lab.write("user/.Renviron", "R_PROFILE_USER=~/settings.R\n");
    in_project(&lab, "").exits(1).says("R_PROFILE_USER has it read");
    at_home(&lab, lab.mlpkg("hook r")).exits(0).says("user/settings.R");
    at_home(&lab, lab.mlpkg("hook r --remove")).exits(0).says("Took the hook out");
    assert_eq!((lab.files("user").len(), lab.path(".Rprofile").exists()), (1, false));

    let profile = "install.packages <- function(...) NULL\n";
    lab.write("profile.R", profile);
    lab.mlpkg("hook r").exits(1).says("comes from .GlobalEnv");
    assert_eq!(lab.read("profile.R"), profile);
    lab.write("profile.R", "\u{feff}a <- 1\n");
    lab.mlpkg("hook r").exits(1).says("byte order mark");
}
