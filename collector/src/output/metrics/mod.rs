//! `--listen`: Prometheus metrics, summed from the records of each interval.

mod catalog;
mod groups;
mod histogram;
mod http;
mod series;
mod totals;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use hyper::body::Bytes;

use self::totals::Totals;
use crate::record::{Interval, Start};

/// Serves `/metrics` on a thread of its own, until the process ends.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    latest: Arc<Latest>,
}

/// The serving thread holds this lock only to copy the pointer, so it cannot hold up collection.
#[derive(Debug, Default)]
struct Latest(Mutex<Arc<Totals>>);

impl Latest {
    fn lock(&self) -> MutexGuard<'_, Arc<Totals>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Server {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address} (choose another address with --listen)")
        })?;
        let server = Self { address: listener.local_addr()?, latest: Arc::default() };
        let latest = Arc::clone(&server.latest);
        // A page is made once for each interval, however many clients ask for it.
        let mut cached: Option<(u64, Bytes)> = None;
        http::spawn(listener, move || {
            let totals = Arc::clone(&latest.lock());
            cached.take_if(|(intervals, _)| *intervals != totals.intervals);
            cached.get_or_insert_with(|| (totals.intervals, totals.encode().into())).1.clone()
        })?;
        Ok(server)
    }

    /// The address that it listens on, with the port that the kernel chose for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Adds an interval to the counters. It should hold `comm` and `cgroup` rows, unranked.
    pub fn publish(&self, start: &Start, interval: &Interval) {
        Arc::make_mut(&mut self.latest.lock()).add(start, interval);
    }
}

/// Parses `IP:PORT`. A bare port, or `localhost:PORT`, is on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    // Other exporters read `:PORT` as every interface, which is too much to guess.
    if let Some(Ok(port)) = text.strip_prefix(':').map(str::parse::<u16>) {
        return Err(format!("write {port} for loopback, or 0.0.0.0:{port} for every interface"));
    }
    text.parse().map_err(|_| {
        "write a port up to 65535, or an IP address and a port such as 0.0.0.0:9478 or [::1]:9478"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    fn request(server: &Server, line: &str) -> String {
        let mut stream = TcpStream::connect(server.local_addr()).unwrap();
        write!(stream, "{line} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn server() -> Server {
        Server::bind(parse_address("0").unwrap()).unwrap()
    }

    #[test]
    fn only_a_full_address_leaves_loopback() {
        let parse = |text| parse_address(text).map(|address| address.to_string());
        assert_eq!(parse("9478").unwrap(), "127.0.0.1:9478");
        assert_eq!(parse("localhost:80").unwrap(), "127.0.0.1:80");
        assert_eq!(parse("[::]:80").unwrap(), "[::]:80");
        assert!(parse(":80").unwrap_err().contains("0.0.0.0:80"));
        assert!(["", "65536", "0.0.0.0", "-1"].into_iter().all(|text| parse(text).is_err()));
    }

    #[test]
    fn a_scrape_sees_the_latest_interval() {
        let server = server();
        for count in 0..3 {
            let page = request(&server, "GET /metrics");
            assert!(page.contains(&format!("\nprocfreq_intervals_total {count}\n")), "{page}");
            server.publish(&Start::default(), &Interval::default());
        }
        assert!(request(&server, "GET /").starts_with("HTTP/1.1 404"));
        assert!(request(&server, "POST /metrics").starts_with("HTTP/1.1 405"));
    }

    #[test]
    fn silent_clients_do_not_lock_out_a_scrape() {
        let server = server();
        let connect = |_| TcpStream::connect(server.local_addr()).unwrap();
        let _silent: Vec<_> = (0..http::MAX_CONNECTIONS + 8).map(connect).collect();
        assert!(request(&server, "GET /metrics").starts_with("HTTP/1.1 200"));
    }

    #[test]
    fn a_port_in_use_is_named() {
        let address = server().local_addr();
        assert!(Server::bind(address).unwrap_err().to_string().contains(&address.to_string()));
    }
}
