//! Connections, made when they are needed. One on which anything failed or was cancelled is closed, which
//! rolls its transaction back.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, SemaphorePermit, broadcast, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Row, Statement};

use super::Address;

/// A thread of its own, so that no load of requests costs the host its lease.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let built =
        Builder::new_multi_thread().worker_threads(1).thread_name("database").enable_all().build();
    built.expect("a thread can be started")
});

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// For one statement, while the lease holds.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Server {
    address: Address,
    pub lease: Duration,
    /// Names this process, whose channel is `outbound_` and that.
    pub process: i64,
    pub hints: broadcast::Sender<String>,
    /// Counts the times that all connections were given up.
    epoch: watch::Sender<u64>,
}

pub(super) struct Pool {
    server: Arc<Server>,
    listens: bool,
    idle: Mutex<Vec<Connection>>,
    places: Semaphore,
}

struct Connection {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    driver: JoinHandle<()>,
    epoch: u64,
}

/// A connection, for one user.
pub(super) struct Line<'a> {
    pool: &'a Pool,
    /// Taken while a statement runs, and so gone after one that did not end well.
    connection: Option<Connection>,
    is_in_transaction: bool,
    _place: SemaphorePermit<'a>,
}

impl Server {
    pub fn new(mut address: Address, lease: Duration) -> Self {
        if address.config.get_application_name().is_none() {
            address.config.application_name("outbound");
        }
        Self {
            address,
            lease,
            process: super::unique(),
            hints: broadcast::Sender::new(256),
            epoch: watch::Sender::new(0),
        }
    }

    pub fn give_up(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    async fn connect(&self, listens: bool) -> Result<Connection, tokio_postgres::Error> {
        let epoch = *self.epoch.borrow();
        let (client, mut connection) =
            self.address.config.connect(self.address.tls.clone()).await?;
        let hints = self.hints.clone();
        let driver = RUNTIME.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(hint) = message {
                    let _ = hints.send(hint.payload().to_owned());
                }
            }
        });
        let connection = Connection { client, statements: HashMap::new(), driver, epoch };
        // The locks of a host that is cut off must go when its lease does.
        let lease = self.lease.as_millis();
        let mut settings = format!(
            "SET search_path = outbound; SET default_transaction_isolation = 'read committed';
            SET idle_in_transaction_session_timeout = {lease}; SET tcp_user_timeout = {lease};
            SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5;
            SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';"
        );
        if listens {
            settings += &format!("LISTEN outbound; LISTEN outbound_{}", self.process);
        }
        connection.client.batch_execute(&settings).await?;
        Ok(connection)
    }

    async fn within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let mut epoch = self.epoch.subscribe();
        let done = tokio::select! {
            biased;
            done = timeout(patience, work) => done.ok(),
            _ = epoch.changed() => None,
        };
        done.ok_or_else(|| anyhow!("the database does not answer"))?.map_err(explain)
    }
}

impl Pool {
    pub fn new(server: &Arc<Server>, size: usize) -> Self {
        Self {
            server: server.clone(),
            listens: false,
            idle: Mutex::default(),
            places: Semaphore::new(size),
        }
    }

    /// One connection, which also takes the hints.
    pub fn listening(server: &Arc<Server>) -> Self {
        Self { listens: true, ..Self::new(server, 1) }
    }

    /// A statement by itself. If this fails it may still run, however much later.
    pub async fn query(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        self.line().await?.query(sql, params).await
    }

    pub async fn one(&self, sql: &'static str, params: Params<'_>) -> Result<Option<Row>> {
        Ok(self.query(sql, params).await?.pop())
    }

    /// If its commit fails it may have been made, but never after a later one on the same rows.
    pub async fn begin(&self) -> Result<Line<'_>> {
        let mut line = self.line().await?;
        line.is_in_transaction = true;
        line.script("BEGIN").await.map(|()| line)
    }

    async fn line(&self) -> Result<Line<'_>> {
        let mut epoch = self.server.epoch.subscribe();
        let place = tokio::select! {
            biased;
            place = self.places.acquire() => place?,
            _ = epoch.changed() => anyhow::bail!("the database does not answer"),
        };
        let idle = {
            let (mut idle, epoch) = (self.idle.lock(), *epoch.borrow());
            idle.retain(|connection| connection.epoch == epoch && !connection.client.is_closed());
            idle.pop()
        };
        let connection = match idle {
            Some(connection) => connection,
            None => {
                let (server, listens) = (self.server.clone(), self.listens);
                let connecting =
                    async move { server.within(CONNECT_PATIENCE, server.connect(listens)).await };
                RUNTIME.spawn(connecting).await??
            }
        };
        Ok(Line {
            pool: self,
            connection: Some(connection),
            is_in_transaction: false,
            _place: place,
        })
    }
}

impl Line<'_> {
    pub async fn query(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        let mut connection = self.take()?;
        let running = async {
            if !connection.statements.contains_key(sql) {
                connection.statements.insert(sql, connection.client.prepare(sql).await?);
            }
            connection.client.query(&connection.statements[sql], params).await
        };
        let rows = self.pool.server.within(PATIENCE, running).await?;
        self.connection = Some(connection);
        Ok(rows)
    }

    pub async fn one(&mut self, sql: &'static str, params: Params<'_>) -> Result<Option<Row>> {
        Ok(self.query(sql, params).await?.pop())
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let connection = self.take()?;
        self.pool.server.within(PATIENCE, connection.client.batch_execute(sql)).await?;
        self.connection = Some(connection);
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        self.end("COMMIT").await
    }

    pub async fn roll_back(self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    /// For what may take any time.
    pub fn client(&self) -> Result<&Client> {
        self.connection.as_ref().map(|connection| &connection.client).ok_or_else(broken)
    }

    async fn end(mut self, sql: &str) -> Result<()> {
        self.script(sql).await?;
        self.is_in_transaction = false;
        Ok(())
    }

    fn take(&mut self) -> Result<Connection> {
        self.connection.take().ok_or_else(broken)
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.connection.take().filter(|_| !self.is_in_transaction));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn broken() -> anyhow::Error {
    anyhow!("the connection to the database is broken")
}

/// Without the server's details, which may quote a row.
pub(super) fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("PostgreSQL says: {}", error.message()),
        None => anyhow!("{:#}", anyhow::Error::from(error)),
    }
}
