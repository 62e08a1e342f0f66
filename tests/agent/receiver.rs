//! An OTLP receiver on loopback that answers as it is told to, and keeps what it got.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, metric::Data, number_data_point};
use prost::Message;

pub type Attributes = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Point {
    pub name: String,
    pub attributes: Attributes,
    pub value: f64,
    pub monotonic: bool,
    pub delta: bool,
    /// Its start and its end.
    pub times: (u64, u64),
}

/// One export's part of a request. Exports that had to wait for a slow machine share one.
#[derive(Debug)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
    pub resource: Attributes,
    pub points: Vec<Point>,
    /// The samples of 0 with which new cumulative series begin, in the request's first part. They are not in `points`.
    pub zeros: Vec<Point>,
}

impl Request {
    pub fn values(&self, name: &str) -> Vec<f64> {
        self.points.iter().filter(|point| point.name == name).map(|point| point.value).collect()
    }
}

pub struct Receiver {
    pub url: String,
    pub requests: mpsc::Receiver<Request>,
    is_down: Arc<AtomicBool>,
}

impl Receiver {
    /// Gives each of `answers` in turn, a status with any headers and a body, and then "200 OK".
    pub fn start(answers: &[(&'static str, &[u8])], tls: Option<rustls::ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let mut answers = answers.iter().map(|(status, body)| (*status, body.to_vec())).collect::<Vec<_>>().into_iter();
        let ((keep, requests), tls) = (mpsc::channel(), tls.map(Arc::new));
        let is_down = Arc::<AtomicBool>::default();
        let hangs_up = is_down.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().filter(|_| !hangs_up.load(SeqCst)) {
                let answer = answers.next().unwrap_or(("200 OK", Vec::new()));
                let _ = match tls.clone().map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(connection) => serve(rustls::StreamOwned::new(connection, stream), answer, &keep),
                    None => serve(stream, answer, &keep),
                };
            }
        });
        Self { url, requests, is_down }
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit_once(':').unwrap().1.parse().unwrap()
    }

    /// While it is down, it hangs up without reading.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }

    pub fn next(&self) -> Request {
        self.requests.recv_timeout(Duration::from_secs(60)).expect("a request arrives")
    }
}

pub fn content_length(head: &str) -> Option<usize> {
    head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
}

fn serve(stream: impl Read + Write, (status, answer): (&str, Vec<u8>), keep: &mpsc::Sender<Request>) -> io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > 2 {}
    let mut body = vec![0; content_length(&head).ok_or(io::ErrorKind::InvalidData)?];
    stream.read_exact(&mut body)?;
    decode(&head, &body).into_iter().for_each(|export| _ = keep.send(export));
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", answer.len());
    stream.get_mut().write_all(&[head.as_bytes(), &answer].concat())?;
    stream.get_mut().flush()
}

fn decode(head: &str, body: &[u8]) -> Vec<Request> {
    let mut plain = Vec::new();
    if head.contains("content-encoding: gzip") {
        flate2::read::GzDecoder::new(body).read_to_end(&mut plain).unwrap();
    } else {
        plain.extend(body);
    }
    let all = ExportMetricsServiceRequest::decode(&*plain).unwrap().resource_metrics.remove(0);
    let mut points = Vec::new();
    for metric in all.scope_metrics.into_iter().flat_map(|scope| scope.metrics) {
        let (data_points, monotonic, delta) = match metric.data.unwrap() {
            Data::Gauge(gauge) => (gauge.data_points, false, false),
            Data::Sum(sum) => {
                (sum.data_points, sum.is_monotonic, sum.aggregation_temporality == AggregationTemporality::Delta as i32)
            }
            other => panic!("{other:?}"),
        };
        for point in data_points {
            let Some(number_data_point::Value::AsDouble(value)) = point.value else { panic!("{point:?}") };
            assert!(0 < point.start_time_unix_nano && point.start_time_unix_nano <= point.time_unix_nano);
            points.push(Point {
                name: metric.name.clone(),
                attributes: attributes(point.attributes),
                value,
                monotonic,
                delta,
                times: (point.start_time_unix_nano, point.time_unix_nano),
            });
        }
    }
    let resource = attributes(all.resource.unwrap().attributes);
    let is_zero = |point: &Point, next: &Point| {
        let is_same_series = (&point.name, &point.attributes) == (&next.name, &next.attributes);
        point.monotonic && !point.delta && point.value == 0.0 && is_same_series
    };
    let (mut exports, mut zeros) = (BTreeMap::<u64, Vec<Point>>::new(), Vec::new());
    let mut points = points.into_iter().peekable();
    while let Some(point) = points.next() {
        if points.peek().is_some_and(|next| is_zero(&point, next)) && point.attributes.contains_key("gpu.workload") {
            zeros.push(point);
        } else {
            exports.entry(point.times.1).or_default().push(point);
        }
    }
    let part = |points| {
        let (head, body, resource) = (head.to_owned(), body.to_vec(), resource.clone());
        Request { head, body, resource, points, zeros: std::mem::take(&mut zeros) }
    };
    exports.into_values().map(part).collect()
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    let pair = |pair: KeyValue| match pair.value.unwrap().value.unwrap() {
        any_value::Value::StringValue(text) => (pair.key, text),
        any_value::Value::IntValue(number) => (pair.key, number.to_string()),
        other => panic!("{other:?}"),
    };
    pairs.into_iter().map(pair).collect()
}
