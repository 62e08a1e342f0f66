//! One unary gRPC call on an HTTP/2 connection of its own, so that nothing runs between calls.
//!
//! It does not use `tonic`, because a receiver's answer must never stop the exports. tonic 0.14 panics on a
//! `grpc-status-details-bin` that is not base64, and reports UNAVAILABLE as UNKNOWN, which is not retried, if the
//! message is not UTF-8.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use ureq::http::request::Builder;
use ureq::http::{Response, StatusCode, header};

/// Runs a call to its end. `None` if that took longer than `timeout`.
pub fn within<T>(timeout: Duration, call: impl Future<Output = Result<T>>) -> Option<Result<T>> {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Some(Err(error.into())),
    };
    let answer = runtime.block_on(async { tokio::time::timeout(timeout, call).await });
    // A name server may still be silent.
    runtime.shutdown_background();
    answer.ok()
}

/// The answer's trailers are among its headers, and its body is cut at `max_bytes`.
pub async fn exchange<S>(stream: S, request: Builder, message: &[u8], max_bytes: usize) -> Result<Response<Vec<u8>>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let request = request.header(header::CONTENT_TYPE, "application/grpc").header(header::TE, "trailers").body(())?;
    let is_compressed = request.headers().contains_key("grpc-encoding");
    let (client, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let (response, mut sending) = client.ready().await?.send_request(request, false)?;
    let framed = [&[u8::from(is_compressed)][..], &(message.len() as u32).to_be_bytes(), message].concat();
    sending.send_data(Bytes::from(framed), true)?;

    let ((mut head, mut receiving), mut body) = (response.await?.into_parts(), Vec::new());
    // A refusal can come before the request was sent whole, and then the stream is reset.
    if head.status == StatusCode::OK && !head.headers.contains_key("grpc-status") {
        while let Some(part) = receiving.data().await.transpose()? {
            receiving.flow_control().release_capacity(part.len())?;
            body.extend(part.iter().take(max_bytes - body.len()));
        }
        head.headers.extend(receiving.trailers().await?.unwrap_or_default());
    }
    Ok(Response::from_parts(head, body))
}
