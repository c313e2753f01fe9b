//! A web server on loopback that misbehaves on request.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

#[derive(Clone, Copy)]
pub(crate) enum Reply {
    Normal,
    Status(u16),
    /// 429, with this for its `Retry-After`.
    Busy(&'static str),
    /// Closes the connection after this many bytes of the body.
    Cut(usize),
    IgnoreRange,
    Endless,
    Stall,
    /// A byte now and then, for ever.
    Trickle,
    /// To the same path at this port.
    Redirect(u16),
}

pub(crate) struct Server {
    pub(crate) url: String,
    /// Each request's path and first byte.
    log: Arc<Mutex<Vec<(String, usize)>>>,
    /// Each request's lines.
    pub(crate) heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `decide` gets the path, and how often it was asked for before.
    pub(crate) fn start(folder: PathBuf, decide: impl Fn(&str, usize) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            log: Arc::default(),
            heads: Arc::default(),
        };
        let shared = Arc::new((folder, decide, server.log.clone(), server.heads.clone()));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (folder, decide, log, heads) = &*shared;
                    let head: Vec<String> = BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    heads.lock().unwrap().push(head.join("\n"));
                    // A proxy is given the whole URL.
                    let path = head.first()?.split(' ').nth(1)?.trim_start_matches("http://").split_once('/')?.1;
                    let path = &path.split('?').next()?.replace("%2b", "+").replace("%2B", "+");
                    let from = head
                        .iter()
                        .find_map(|line| line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok())
                        .unwrap_or(0);
                    let earlier = {
                        let mut log = log.lock().unwrap();
                        log.push((path.clone(), from));
                        log.iter().filter(|(seen, _)| seen == path).count() - 1
                    };
                    reply(stream, folder, path, from, decide(path, earlier)).ok()
                });
            }
        });
        server
    }

    /// The first byte of each request whose path starts with `prefix`.
    pub(crate) fn requests(&self, prefix: &str) -> Vec<usize> {
        self.log.lock().unwrap().iter().filter(|(path, _)| path.starts_with(prefix)).map(|(_, from)| *from).collect()
    }
}

fn reply(mut stream: TcpStream, folder: &Path, path: &str, from: usize, how: Reply) -> io::Result<()> {
    let file = if path.ends_with('/') { folder.join(path).join("index.html") } else { folder.join(path) };
    let kind = if file.ends_with("index.html") { "Content-Type: text/html\r\n" } else { "" };
    let absent = if matches!(how, Reply::Status(403)) { how } else { Reply::Status(404) };
    let (how, bytes) = fs::read(file).map_or((absent, Vec::new()), |bytes| (how, bytes));
    let mut head = |status: u16, headers: String| {
        write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n{kind}{headers}\r\n")
    };
    let from = if matches!(how, Reply::IgnoreRange) { 0 } else { from };
    let body = &bytes[from..];
    let size = bytes.len();
    match how {
        Reply::Status(status) => {
            head(status, "Content-Length: 0\r\nWWW-Authenticate: Basic realm=\"test\"\r\n".to_owned())
        }
        Reply::Busy(wait) => head(429, format!("Content-Length: 0\r\nRetry-After: {wait}\r\n")),
        Reply::Stall => {
            thread::sleep(Duration::from_secs(60));
            Ok(())
        }
        Reply::Redirect(port) => {
            head(302, format!("Content-Length: 0\r\nLocation: http://127.0.0.1:{port}/{path}\r\n"))
        }
        Reply::Trickle => head(200, String::new()).and_then(|()| {
            loop {
                thread::sleep(Duration::from_millis(100));
                stream.write_all(b" ")?;
            }
        }),
        Reply::Endless => {
            head(200, String::new()).and_then(|()| (0..100_000).try_for_each(|_| stream.write_all(&[b' '; 4096])))
        }
        Reply::Normal | Reply::IgnoreRange | Reply::Cut(_) => {
            let headers = format!(
                "Content-Length: {}\r\nContent-Range: bytes {from}-{}/{size}\r\n",
                body.len(),
                size.saturating_sub(1)
            );
            head(if from > 0 { 206 } else { 200 }, headers)?;
            stream.write_all(if let Reply::Cut(count) = how { &body[..count.min(body.len())] } else { body })
        }
    }
}
