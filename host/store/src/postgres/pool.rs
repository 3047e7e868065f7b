//! A pool of connections that are opened on demand. If a statement fails or is cancelled, its connection is closed,
//! which rolls back its transaction.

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

use super::DatabaseAddress;
use super::failover::{Failover, describe_error};

/// A dedicated thread, so that heavy request load cannot make the server lose its lease.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let built =
        Builder::new_multi_thread().worker_threads(1).thread_name("database").enable_all().build();
    built.expect("a thread can be started")
});

/// The timeout for the settings of a new connection.
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for one statement. Losing the lease cancels a statement sooner.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// The connection settings and signals that all pools share.
pub(super) struct Connector {
    hosts: Failover,
    pub lease: Duration,
    /// Identifies this process. Its notification channel is `outbound_{process}`.
    pub process: i64,
    pub notifications: broadcast::Sender<String>,
    /// Incremented each time all connections are aborted.
    epoch: watch::Sender<u64>,
}

pub(super) struct Pool {
    connector: Arc<Connector>,
    listens: bool,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

struct Connection {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    driver: JoinHandle<()>,
    epoch: u64,
}

pub(super) struct PooledConnection<'a> {
    pool: &'a Pool,
    /// Taken out while a statement runs, so it stays `None` if the statement fails or is cancelled.
    connection: Option<Connection>,
    is_in_transaction: bool,
    _permit: SemaphorePermit<'a>,
}

impl Connector {
    pub fn new(address: DatabaseAddress, lease: Duration) -> Self {
        Self {
            hosts: Failover::new(address),
            lease,
            process: super::random_id(),
            notifications: broadcast::Sender::new(256),
            epoch: watch::Sender::new(0),
        }
    }

    pub fn abort_connections(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    async fn connect(&self, listens: bool) -> Result<Connection> {
        let epoch = *self.epoch.borrow();
        let (client, mut connection) = self.unless_aborted(self.hosts.connect()).await?;
        let notifications = self.notifications.clone();
        let driver = RUNTIME.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = notifications.send(notification.payload().to_owned());
                }
            }
        });
        let connection = Connection { client, statements: HashMap::new(), driver, epoch };
        // The timeouts make PostgreSQL release a disconnected server's locks when its lease expires.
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
        self.with_timeout(SETUP_TIMEOUT, connection.client.batch_execute(&settings)).await?;
        Ok(connection)
    }

    async fn with_timeout<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let work =
            async { timeout(limit, work).await.map_err(|_| no_answer())?.map_err(describe_error) };
        self.unless_aborted(work).await
    }

    async fn unless_aborted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut epoch = self.epoch.subscribe();
        tokio::select! {
            biased;
            done = work => done,
            _ = epoch.changed() => Err(no_answer()),
        }
    }
}

impl Pool {
    pub fn new(connector: &Arc<Connector>, size: usize) -> Self {
        Self {
            connector: connector.clone(),
            listens: false,
            idle: Mutex::default(),
            permits: Semaphore::new(size),
        }
    }

    /// A pool of one connection, which also receives notifications.
    pub(crate) fn listening(connector: &Arc<Connector>) -> Self {
        Self { listens: true, ..Self::new(connector, 1) }
    }

    /// Runs one statement outside a transaction. After an error, the statement may still take effect at any later time.
    pub async fn query(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        self.acquire().await?.query(sql, params).await
    }

    pub async fn query_opt(&self, sql: &'static str, params: Params<'_>) -> Result<Option<Row>> {
        Ok(self.query(sql, params).await?.pop())
    }

    /// Starts a transaction. If its commit fails it may still take effect, but never after a later transaction on the
    /// same rows.
    pub async fn begin(&self) -> Result<PooledConnection<'_>> {
        let mut transaction = self.acquire().await?;
        transaction.is_in_transaction = true;
        transaction.script("BEGIN").await.map(|()| transaction)
    }

    async fn acquire(&self) -> Result<PooledConnection<'_>> {
        let mut epoch = self.connector.epoch.subscribe();
        let permit = tokio::select! {
            biased;
            permit = self.permits.acquire() => permit?,
            _ = epoch.changed() => return Err(no_answer()),
        };
        let idle = {
            let (mut idle, epoch) = (self.idle.lock(), *epoch.borrow());
            idle.retain(|connection| connection.epoch == epoch && !connection.client.is_closed());
            idle.pop()
        };
        let connection = match idle {
            Some(connection) => connection,
            None => {
                let (connector, listens) = (self.connector.clone(), self.listens);
                RUNTIME.spawn(async move { connector.connect(listens).await }).await??
            }
        };
        Ok(PooledConnection {
            pool: self,
            connection: Some(connection),
            is_in_transaction: false,
            _permit: permit,
        })
    }
}

impl PooledConnection<'_> {
    pub async fn query(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        let mut connection = self.take()?;
        let running = async {
            if !connection.statements.contains_key(sql) {
                connection.statements.insert(sql, connection.client.prepare(sql).await?);
            }
            connection.client.query(&connection.statements[sql], params).await
        };
        let rows = self.pool.connector.with_timeout(STATEMENT_TIMEOUT, running).await?;
        self.connection = Some(connection);
        Ok(rows)
    }

    pub async fn query_opt(
        &mut self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Option<Row>> {
        Ok(self.query(sql, params).await?.pop())
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let connection = self.take()?;
        self.pool
            .connector
            .with_timeout(STATEMENT_TIMEOUT, connection.client.batch_execute(sql))
            .await?;
        self.connection = Some(connection);
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        self.end("COMMIT").await
    }

    pub async fn roll_back(self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    /// The underlying client, for operations that must not time out.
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

impl Drop for PooledConnection<'_> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.connection.take().filter(|_| !self.is_in_transaction));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn no_answer() -> anyhow::Error {
    anyhow!("the database does not answer")
}

fn broken() -> anyhow::Error {
    anyhow!("the connection to the database is broken")
}
