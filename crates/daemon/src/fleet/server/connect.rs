//! Opens a connection: address, password and TLS.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use ratelimit_policy::{config::FleetConfig, files, value::printable};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    ProtocolVersion, RedisError, TlsCertificates,
};
use tokio::{net::lookup_host, sync::Notify, time::timeout};

use super::Server;

const TIME_TO_CONNECT: Duration = Duration::from_secs(3);
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

impl Server {
    /// Reads the password and the certificates anew. `wake` is notified of every change on the
    /// server, and of the connection's end.
    pub async fn connect(config: &FleetConfig, wake: Arc<Notify>) -> Result<Self> {
        let info = config.url.expose().into_connection_info().context(
            "the url is not valid; in a password, write any of / ? # % as %2F %3F %23 %25",
        )?;
        // With RESP3 one connection carries both requests and change notifications.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        // The documented ACL does not allow CLIENT SETINFO, and the server would log each refusal.
        let mut settings = settings.set_skip_set_lib_name();
        if let Some(password) = config.password()? {
            settings = settings.set_password(password);
        }
        let password: Option<Arc<str>> = settings.password().map(Into::into);
        let client = client(info.set_redis_settings(settings), config)?;
        let options = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIME_TO_CONNECT))
            .set_response_timeout(Some(TIME_TO_ANSWER))
            .set_push_sender(move |_| {
                wake.notify_one();
                Ok::<_, ()>(())
            });
        let failed = |error| without_password(&error, password.as_deref());
        let mut connection =
            client.get_multiplexed_async_connection_with_config(&options).await.map_err(failed)?;
        connection.subscribe(format!("{}:log", config.prefix)).await.map_err(failed)?;
        let addresses = addresses(client.get_connection_info().addr()).await?.into();
        Ok(Self { connection, prefix: config.prefix.as_str().into(), password, addresses })
    }
}

fn client(info: ConnectionInfo, config: &FleetConfig) -> Result<Client> {
    let Some(path) = &config.ca_file else { return Ok(Client::open(info)?) };
    let failed = || format!("cannot use the ca_file {}", printable(path.display()));
    let root_cert = Some(files::text::read(path, 16 << 20).with_context(failed)?.into_bytes());
    Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert })
        .with_context(failed)
}

async fn addresses(address: &ConnectionAddr) -> Result<Vec<IpAddr>> {
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) = address
    else {
        return Ok(Vec::new());
    };
    let found = timeout(TIME_TO_CONNECT, lookup_host((host.as_str(), *port))).await??;
    Ok(found.map(|it| it.ip()).sorted().dedup().collect())
}

/// A server that does not know a command quotes its arguments, which can include the password.
pub(super) fn without_password(error: &RedisError, password: Option<&str>) -> anyhow::Error {
    match password.filter(|password| !password.is_empty()) {
        _ if error.is_timeout() => anyhow!("it did not answer in time"),
        _ if error.code() == Some("NOAUTH") => {
            anyhow!("it needs a password; give password_file or password_env in [fleet]")
        }
        Some(password) => anyhow!(printable(error.to_string().replace(password, "..."))),
        None => anyhow!(printable(error)),
    }
}
