//! Rotation, revocation, thresholds, and a root key that stays offline.

use std::{fs, path::PathBuf};

use crate::{
    registry::{INSTALL, published},
    support::{Exits, Lab, wheel::Wheel},
};

fn keys_of(lab: &Lab, folder: &str, role: &str) -> Vec<PathBuf> {
    lab.files(folder)
        .into_iter()
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(&format!("{role}-")))
        .collect()
}

fn root_version(lab: &Lab) -> u64 {
    lab.ok("registry check lab --json").json()["root"]["version"].as_u64().unwrap()
}

#[test]
fn a_client_several_roots_behind_catches_up() {
    let lab = published();
    fs::copy(lab.path("reg/root.json"), lab.path("first.json")).unwrap();
    for roles in ["root", "targets", "ROOT,snapshot,timestamp", "root"] {
        lab.ok(&format!("registry rotate reg --keys keys --role {roles}")).says("It is in force");
    }
    lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
    lab.ok(INSTALL).says("demo 1.1");
    assert_eq!(root_version(&lab), 5);
    lab.ok("mirror copy --registry lab");
    lab.ok("registry add second copy --root first.json");
    fs::remove_file(lab.path("copy/metadata/3.root.json")).unwrap();
    lab.mlpkg("registry check copy").exits(1).says("cannot catch up");
}

#[test]
fn a_revoked_key_is_refused_even_where_the_new_root_is_hidden() {
    let lab = published();
    lab.command("sh").args(["-c", "cp -r keys stolen && cp -r reg forged"]).exits(0);
    let ids = lab.ok("registry check reg --json").json()["root"]["roles"].as_array().unwrap()[1..].to_vec();
    let ids: Vec<_> = ids.iter().map(|role| &role["keys"][0].as_str().unwrap()[..8]).collect();
    lab.mlpkg("registry revoke reg nonsense --keys keys").exits(2).says("starts the ids of 0 keys");
    lab.ok(&format!("registry revoke reg {} --keys keys", ids.join(" ")));
    lab.ok("resolve demo");
    let wheel = Wheel::new("demo", "6.6").save(&lab, ".");
    lab.mlpkg(&format!("registry publish reg {wheel} --keys stolen")).exits(4).says("0 of the 1 keys");

    lab.ok(&format!("registry publish forged {wheel} --keys stolen"));
    for _ in 0..3 {
        lab.ok("registry refresh forged --keys stolen");
    }
    lab.command("sh").args(["-c", "mv reg real && mv forged reg"]).exits(0);
    lab.untouched(&mut lab.mlpkg(INSTALL), 4).says("since revoked");
    // A client that never saw the new root learns of it from the chain.
    fs::copy(lab.path("real/metadata/2.root.json"), lab.path("reg/metadata/2.root.json")).unwrap();
    lab.mlpkg("registry add new reg --root stolen/root.json").exits(4).says("since revoked");
}

#[test]
fn a_threshold_needs_that_many_keys() {
    let lab = published();
    lab.mlpkg("registry rotate reg --keys keys --role targets --threshold 3 --count 2").exits(2).says("raise --count");
    lab.ok("registry rotate reg --keys keys --role targets --threshold 2 --count 2 --add").says("2 of 3");
    fs::create_dir(lab.path("apart")).unwrap();
    for (position, key) in keys_of(&lab, "keys", "targets")[1..].iter().enumerate() {
        fs::rename(key, lab.path(format!("apart/{position}.key"))).unwrap();
    }
    let publish = format!("registry publish reg {} --keys keys", Wheel::new("demo", "1.1").save(&lab, "."));
    lab.mlpkg(&publish).exits(4).says("1 of the 2 keys");
    lab.ok(&format!("{publish} --more-keys apart"));
    lab.ok(INSTALL).says("demo 1.1");
}

#[test]
fn the_root_key_can_stay_offline_and_replaces_lost_keys() {
    let lab = Lab::new();
    lab.ok("registry init reg --keys keys --more-keys safe");
    assert_eq!((keys_of(&lab, "keys", "root").len(), keys_of(&lab, "safe", "root").len()), (0, 1));
    lab.ok("registry add lab reg --root reg/root.json");
    lab.publish(&Wheel::new("demo", "1.0").save(&lab, "."));

    for key in ["targets", "snapshot", "timestamp"].iter().flat_map(|role| keys_of(&lab, "keys", role)) {
        fs::remove_file(key).unwrap();
    }
    lab.mlpkg("registry refresh reg --keys keys").exits(4).says("if a key is lost");
    lab.mlpkg("registry rotate reg --keys keys --role root --more-keys sfae").exits(1).says("sfae");
    lab.mlpkg("registry rotate reg --keys keys --role targets,snapshot,timestamp")
        .exits(1)
        .says("not in force yet")
        .says("New key: keys/targets-");
    let refusal = lab.mlpkg("registry rotate reg --keys keys").exits(1);
    lab.mlpkg("registry sign keys/next-root.json --keys keys").exits(4).says("no root key");
    assert_eq!(root_version(&lab), 1);
    lab.ok("registry sign keys/next-root.json --keys safe");
    lab.paste(refusal.says("is waiting"), "mlpkg registry rotate").says("It is in force");
    assert_eq!(root_version(&lab), 2);
    lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
    lab.ok("resolve demo").says("demo 1.1");
}

#[test]
fn a_publisher_never_signs_a_rolled_back_index() {
    let lab = published();
    let old = lab.read("reg/metadata/timestamp.json");
    lab.ok("registry remove reg demo --keys keys");
    lab.write("reg/metadata/timestamp.json", old);
    for command in ["refresh", "rotate"] {
        lab.mlpkg(&format!("registry {command} reg --keys keys"))
            .exits(4)
            .says("older index")
            .says("restored a backup");
    }
    fs::remove_dir_all(lab.path("keys/signed")).unwrap();
    lab.ok("registry refresh reg --keys keys");
}

#[test]
fn a_second_registry_of_the_same_keys_stays_apart_and_follows_their_rotations() {
    let lab = published();
    lab.ok("mirror usb demo --keys keys");
    lab.ok("registry add usb usb --root usb/root.json");
    lab.mlpkg("mirror usb --registry lab").exits(1).says("another registry");
    lab.ok("registry rotate reg --keys keys --role targets");
    lab.ok("registry rotate reg --keys keys --role root,timestamp");
    lab.paste(
        &lab.mlpkg("registry refresh usb --keys keys").exits(4),
        "mlpkg registry rotate usb --keys keys --finish",
    );
    lab.mlpkg("registry rotate usb --keys keys --finish").exits(1).says("no new root is waiting");
    lab.ok("registry refresh usb --keys keys");
    lab.ok("registry check usb").says("Root 3").says("No faults in 1 package");
}

#[test]
fn nobody_publishes_in_the_middle_of_a_rotation() {
    let lab = published();
    lab.command("cp").args(["-a", "keys", "other-keys"]).exits(0);
    lab.ok("registry rotate reg --keys keys --role targets");
    // A bucket has no lock, so another publisher may see the new metadata before the new root.
    fs::rename(lab.path("reg/metadata/2.root.json"), lab.path("2.root.json")).unwrap();
    let publish = format!("registry publish reg {} --keys other-keys", Wheel::new("demo", "1.1").save(&lab, "."));
    lab.mlpkg(&publish).exits(1).says("is under way");
    fs::rename(lab.path("2.root.json"), lab.path("reg/metadata/2.root.json")).unwrap();
    lab.ok(INSTALL).says("demo 1.0");
}
