//! ND4J from Maven, in a prefix.

use std::collections::BTreeSet;

use crate::{
    lab,
    support::{Exits, Lab},
};

const PRODUCT: &str = "class Product { public static void main(String[] none) {
    var a = org.nd4j.linalg.factory.Nd4j.createFromArray(new double[][] {{1, 2, 3}, {4, 5, 6}});
    System.out.println(java.util.Arrays.deepToString(a.mmul(a.transpose()).toDoubleMatrix()));
} }";

fn jars(classpath: &str) -> BTreeSet<&str> {
    classpath.trim().split(':').filter_map(|path| path.rsplit('/').next()).collect()
}

fn classpath(lab: &Lab) -> String {
    lab.ok("paths nd4j --prefix sdk --format classpath").stdout.trim().to_owned()
}

#[test]
#[ignore = "downloads real packages"]
fn nd4j_multiplies_and_maven_pins_the_same_jars() {
    let lab = lab();
    lab.ok("install nd4j --prefix sdk").says("load check: passed");
    lab.write("Product.java", PRODUCT);
    let mut java = lab.command("java");
    java.args(["-Duser.home=.", "-cp", &classpath(&lab), "Product.java"]).env("LC_ALL", "C.UTF-8");
    java.exits(0).says("[[14.0, 32.0], [32.0, 77.0]]");
    lab.ok("verify --prefix sdk");

    let dependencies = lab.ok("paths nd4j --prefix sdk --format maven").stdout;
    let head = "<modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId><version>1</version>";
    lab.write("pom.xml", format!("<project>{head}<dependencies>{dependencies}</dependencies></project>"));
    let mut maven = lab.command("mvn");
    maven
        .args(["-B", "-q", "dependency:build-classpath", "-Dmdep.outputFile=resolved"])
        .env("LC_ALL", "C.UTF-8")
        .exits(0);
    assert_eq!(jars(&lab.read("resolved")), jars(&classpath(&lab)));

    lab.write("pom.xml", format!("<project>{head}{dependencies}</project>"));
    let ran = lab.mlpkg("doctor pom.xml").env("LC_ALL", "C.UTF-8").exits(1);
    ran.says("Unrecognised tag: 'dependency'");
    assert!(!ran.stderr.contains('\x1b'), "{}", ran.stderr);
}

#[test]
#[ignore = "downloads 3 GB"]
fn long_each_nd4j_variant_loads_and_replaces_the_last() {
    let lab = lab();
    for variant in ["cpu-onednn", "cpu-avx2", "cuda-sm61"] {
        lab.ok(&format!("install nd4j+{variant} --prefix sdk --upgrade")).says("load check: passed");
        assert_eq!(lab.files("sdk/share/java").len(), jars(&classpath(&lab)).len());
    }
}
