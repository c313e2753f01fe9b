//! Servers that a test starts on loopback, and a bare HTTP client that sends a path exactly as it is given.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::{Exits, Lab};

/// It is killed when dropped.
pub(crate) struct Daemon {
    child: Child,
    pub(crate) address: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: Vec<u8>,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub(crate) fn wait_until(mut is_ready: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_ready() {
        assert!(started.elapsed() < Duration::from_secs(180), "it never became ready");
        thread::sleep(Duration::from_millis(100));
    }
}

impl Lab {
    /// Runs `registry serve`, with its log in `serve.log`.
    pub(crate) fn serve(&self, arguments: &str) -> Daemon {
        self.start_server(self.mlpkg(""), arguments)
    }

    /// As `serve`, where a process may open only so many files.
    pub(crate) fn serve_within(&self, open_files: u32, arguments: &str) -> Daemon {
        let mut command = self.command("sh");
        command.args(["-c", &format!("ulimit -n {open_files} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_mlpkg")]);
        self.start_server(command, arguments)
    }

    fn start_server(&self, mut command: Command, arguments: &str) -> Daemon {
        command.args(format!("registry serve {arguments} --listen 127.0.0.1:0 --json").split_whitespace());
        let mut child =
            command.stdout(Stdio::piped()).stderr(File::create(self.path("serve.log")).unwrap()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once("http://")?.1.trim_end_matches('"').to_owned()));
        Daemon { address: address.unwrap_or_else(|| panic!("{}", self.read("serve.log"))), child }
    }
}

impl Daemon {
    pub(crate) fn start(command: &mut Command, port: u16) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let daemon = Self { child, address: format!("127.0.0.1:{port}") };
        wait_until(|| TcpStream::connect(&daemon.address).is_ok());
        daemon
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `request` is a method and a path. The answer is left unread.
    pub(crate) fn send(&self, request: &str, headers: &[&str]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let headers = headers.iter().map(|line| format!("{line}\r\n"));
        let head =
            format!("{request} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{}\r\n", headers.collect::<String>());
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    pub(crate) fn ask(&self, request: &str, headers: &[&str]) -> Answer {
        let mut bytes = Vec::new();
        self.send(request, headers).read_to_end(&mut bytes).unwrap();
        let body = bytes.split_off(bytes.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(bytes).unwrap();
        Answer { status: head[9..12].parse().unwrap(), head, body }
    }

    #[track_caller]
    pub(crate) fn page(&self, path: &str) -> String {
        let answer = self.ask(&format!("GET {path}"), &[]);
        assert_eq!(answer.status, 200, "{path}");
        String::from_utf8(answer.body).unwrap()
    }

    pub(crate) fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }

    pub(crate) fn terminate(&self) {
        Command::new("sh").args(["-c", &format!("kill -TERM {}", self.child.id())]).exits(0);
    }

    pub(crate) fn exit_code(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }
}
