//! One registry in a folder, behind nginx, and in a real S3 server.

use std::{fs, process::Command};

use crate::{
    support::{
        Exits, Lab,
        contention::publish_at_once,
        daemon::{Daemon, free_port, wait_until},
        wheel::{Wheel, noise},
    },
    tool,
};

const CREDENTIALS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", "s3cret")];

fn with_credentials(lab: &Lab, line: &str) -> Command {
    let mut command = lab.mlpkg(line);
    command.envs(CREDENTIALS);
    command
}

/// Returns the server, and the location of a registry in it.
fn seaweedfs(lab: &Lab) -> (Daemon, String) {
    let [(_, user), (_, secret)] = CREDENTIALS;
    let identity = serde_json::json!({"name": user, "credentials": [{"accessKey": user, "secretKey": secret}], "actions": ["Admin", "Read", "Write", "List"]});
    lab.write("s3.json", serde_json::json!({"identities": [identity]}).to_string());
    fs::create_dir(lab.path("s3")).unwrap();
    let mut command = lab.command(tool("s3/bin/weed"));
    command.args("server -dir=s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=50".split(' '));
    command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
    let [master, _, filer, s3] = ["master", "volume", "filer", "s3"].map(|part| {
        let ports = [free_port(), free_port()];
        command.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
        ports
    });
    let server = Daemon::start(&mut command, s3[0]);
    let address = |[http, grpc]: [u16; 2]| format!("127.0.0.1:{http}.{grpc}");
    lab.write("commands", "s3.bucket.create -name lab\n");
    let mut shell = lab.command(tool("s3/bin/weed"));
    shell
        .args(["shell", "-master", &address(master), "-filer", &address(filer)])
        .stdin(fs::File::open(lab.path("commands")).unwrap())
        .exits(0);
    // A write fails until it has a volume.
    let probe = format!("registry init s3://lab/probe?endpoint={} --keys probe-keys", server.url());
    wait_until(|| with_credentials(lab, &probe).output().unwrap().status.success());
    let location = format!("s3://lab/team/reg?endpoint={}", server.url());
    (server, location)
}

/// `listen` is what follows the address in that directive.
fn nginx(lab: &Lab, listen: &str) -> Daemon {
    let port = free_port();
    let temporary: String =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
    let server = format!("server {{ listen 127.0.0.1:{port} {listen}; location /mlpkg/ {{ alias reg/; }} }}");
    lab.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary} {server} }}"
        ),
    );
    Daemon::start(
        lab.command("/usr/sbin/nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(lab.path("")),
        port,
    )
}

#[test]
#[ignore = "needs seaweedfs and nginx"]
fn the_same_registry_works_from_a_folder_nginx_and_s3() {
    let lab = Lab::new();
    lab.venv(false);
    let (_s3, bucket) = seaweedfs(&lab);
    // Large enough to be uploaded in parts.
    lab.publish(&Wheel::new("demo", "1.0").file("demo/data", noise(20 << 20)).save(&lab, "."));
    let run = |line: &str| with_credentials(&lab, line).exits(0);
    run(&format!("mirror {bucket} --registry lab")).says("Transferred 2 files");
    run(&format!("mirror {bucket} --registry lab")).says("Nothing to transfer");
    let web = nginx(&lab, "");
    for location in ["reg", &format!("{}/mlpkg", web.url()), &bucket] {
        fs::remove_dir_all(lab.path("home")).unwrap();
        run(&format!("registry add lab {location} --root keys/root.json"));
        run("install demo --python env --reinstall").says("Installed demo 1.0");
        run("registry check lab").says("No faults in 1 package");
    }
    let refused = with_credentials(&lab, "resolve demo").env("AWS_SECRET_ACCESS_KEY", "wrong-s3cret").exits(1);
    assert!(!refused.says("AWS_SECRET_ACCESS_KEY").stderr.contains("s3cret"));
}

#[test]
#[ignore = "needs seaweedfs"]
fn a_bucket_takes_eight_publishers_and_every_operation() {
    let lab = Lab::new();
    let (_s3, bucket) = seaweedfs(&lab);
    let run = |line: &str| with_credentials(&lab, &line.replace("BUCKET", &bucket)).exits(0);
    run("registry init BUCKET --keys keys").says("keys/root.json");
    run("registry add lab BUCKET --root keys/root.json");
    run(&format!("registry publish BUCKET {} --keys keys", Wheel::new("demo", "1.0").save(&lab, ".")));
    publish_at_once(&lab, &bucket, &CREDENTIALS);

    run("registry rotate BUCKET --keys keys --role root,targets");
    run("registry remove BUCKET demo@2 --keys keys");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(run("registry gc BUCKET --older-than 0s --json").json()["files"].as_u64() > Some(256));
    run("registry check lab").says("Root 2").says("No faults in 9 packages and 18 files");
}

/// Writes `ca.pem`, and `web.pem` with `web.key`, which it has signed.
fn make_certificates(lab: &Lab) {
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("web", leaf)] {
        let request =
            format!("req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {more}");
        lab.command("openssl").args(request.split_whitespace()).exits(0);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn pips_settings_for_tls_reach_uv() {
    let lab = Lab::new();
    make_certificates(&lab);
    lab.write("client.pem", lab.read("web.pem") + &lab.read("web.key"));
    Wheel::new("plain", "1").save(&lab, "reg/plain");
    lab.write("reg/plain/index.html", "<a href='plain-1-py3-none-any.whl'>plain</a>");
    let tls = "ssl; ssl_certificate web.pem; ssl_certificate_key web.key";
    let open = nginx(&lab, tls);
    let closed = nginx(&lab, &format!("{tls}; ssl_client_certificate ca.pem; ssl_verify_client on"));
    type Variables<'a> = &'a [(&'a str, &'a str)];
    let rows: [(&Daemon, Variables<'_>, i32); 5] = [
        (&open, &[], 1),
        (&open, &[("PIP_TRUSTED_HOST", "127.0.0.1")], 0),
        (&open, &[("PIP_CERT", "ca.pem")], 0),
        (&closed, &[("PIP_CERT", "ca.pem")], 1),
        (&closed, &[("PIP_CERT", "ca.pem"), ("PIP_CLIENT_CERT", "client.pem")], 0),
    ];
    for (position, (web, settings, code)) in rows.into_iter().enumerate() {
        let mut command = lab.mlpkg(&format!("install plain --python env{position} --create --no-cache"));
        command.env_remove("PIP_NO_INDEX").env("PIP_INDEX_URL", format!("https://{}/mlpkg", web.address));
        command.env("UV_HTTP_RETRIES", "0").envs(settings.iter().copied()).exits(code);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_sites_own_ca_is_honoured() {
    let lab = Lab::new();
    lab.publish(&Wheel::new("demo", "1.0").save(&lab, "."));
    make_certificates(&lab);
    let web = nginx(&lab, "ssl; ssl_certificate web.pem; ssl_certificate_key web.key");
    lab.ok(&format!("registry add lab https://{}/mlpkg --root reg/root.json", web.address));
    lab.mlpkg("resolve demo").exits(1).says("certificate").says("SSL_CERT_FILE");
    lab.mlpkg("resolve demo").env("SSL_CERT_FILE", "ca.pem").exits(0).says("demo 1.0");
}
