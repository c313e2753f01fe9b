//! What `hook r` does to a profile. The tests on real packages run the hook in R.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{Exits, Lab};

#[test]
fn removing_the_hook_restores_every_byte() {
    let profiles: [Option<&[u8]>; 6] = [
        None,
        Some(b""),
        Some(b"a <- 1"),
        Some(b"a <- 1\r\n\r\n"),
        Some(b"\xef\xbb\xbfa <- 1\n"),
        Some(b"# caf\xe9\n"),
    ];
    for profile in profiles {
        let lab = Lab::new();
        profile.inspect(|bytes| lab.write(".Rprofile", bytes));
        lab.ok("hook r --project . --remove").says("has no hook");
        lab.ok("hook r --project .").says("Hooked");
        lab.ok("hook r --project .").says("already hooked");
        assert!(String::from_utf8_lossy(&fs::read(lab.path(".Rprofile")).unwrap()).contains("install.packages <- "));
        lab.ok("hook r --project . --remove").says("Took the hook out");
        assert_eq!(fs::read(lab.path(".Rprofile")).ok().as_deref(), profile);
    }
}

#[test]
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
    lab.write("profile.R", format!("before\n{hooked}after\n").replace('\n', "\r\n"));
    lab.ok("hook r --remove");
    assert_eq!(fs::read_to_string(lab.path("dotfiles/profile")).unwrap(), "before\r\nafter\r\n");
    assert!(lab.path("profile.R").is_symlink());
    assert_eq!(fs::metadata(lab.path("profile.R")).unwrap().permissions().mode() & 0o777, 0o600);
}
