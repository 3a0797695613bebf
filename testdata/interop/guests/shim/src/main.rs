//! Serves RFB's real ZBRT guest, which itself listens only on vsock, on TCP or on a Unix socket.
//!
//! Usage: zbrt-shim <host:port | uds:path> <workspace>
//!
//! `zbrt-shim free-port` prints an unused loopback address, since the NDJSON agent does not say which it bound.

use rfb_runtime::resources::RuntimeLimits;
use rfb_runtime::runtime_service::RuntimeService;
use rfb_runtime::workspace_executor::WorkspaceGuestExecutor;
use std::{env, io, sync::Arc};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::Mutex;

// One thread, as in the real guest: its dropping of output depends on that.
#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let args: Vec<String> = env::args().collect();
    if args.get(1).is_some_and(|arg| arg == "free-port") {
        println!("{}", TcpListener::bind("127.0.0.1:0").await?.local_addr()?);
        return Ok(());
    }
    let [_, addr, workspace] = args.as_slice() else {
        return Err(io::Error::other("usage: zbrt-shim <host:port | uds:path> <workspace>"));
    };
    if let Some(path) = addr.strip_prefix("uds:") {
        let listener = UnixListener::bind(path)?;
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(serve_vsock(stream, workspace.clone()));
        }
    }
    let listener = TcpListener::bind(addr).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?; // vsock has no Nagle delay
        tokio::spawn(serve(stream, workspace.clone()));
    }
}

/// Answers the preamble of Firecracker's vsock socket, then serves.
async fn serve_vsock(mut stream: UnixStream, workspace: String) -> io::Result<()> {
    const PREAMBLE: &[u8] = b"CONNECT 5000\n";
    let mut line = [0; PREAMBLE.len()];
    stream.read_exact(&mut line).await?;
    if line != PREAMBLE {
        return Ok(());
    }
    stream.write_all(b"OK 1073741824\n").await?;
    serve(stream, workspace).await
}

async fn serve<S>(stream: S, workspace: String) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Send + 'static,
{
    let limits = RuntimeLimits::default();
    let executor = WorkspaceGuestExecutor::new(&workspace, limits.clone())
        .map_err(|error| io::Error::other(error.to_string()))?;
    let service = RuntimeService::with_executor_impl(limits, executor);
    let (reader, writer) = tokio::io::split(stream);
    rfb_runtime::zeroboot_connection::serve(reader, writer, Arc::new(Mutex::new(service))).await
}
