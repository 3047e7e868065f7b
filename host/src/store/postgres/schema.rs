//! The tables, all in the schema `outbound`.

use anyhow::{Context, Result};

use super::pool::{Line, Pool};
use crate::store::check_format;
use crate::store::open::{KEY_CHECK, VALUES_KEY};
use crate::store::vault::Vault;

/// Each takes the format from its position to the next. A released one never changes.
///
/// Hosts of an older release leave the fleet once one has run. So a record that gains what they must not ignore, or
/// could not read, needs one too, if only an empty one.
const MIGRATIONS: &[&str] = &[
    r#"
    -- The fleet's clock is the database's plus `offset_ms`.
    CREATE TABLE fleet (generation bigint NOT NULL, offset_ms bigint NOT NULL);
    INSERT INTO fleet VALUES (0, 0);
    CREATE TABLE hosts (
        session bigint PRIMARY KEY, process bigint NOT NULL, name text NOT NULL, place text NOT NULL,
        version text NOT NULL, expires timestamptz NOT NULL, applied bigint NOT NULL);
    CREATE TABLE batches (process bigint PRIMARY KEY, serial bigint NOT NULL, at timestamptz NOT NULL);
    CREATE UNLOGGED TABLE errands (
        id bigint PRIMARY KEY, host bigint NOT NULL, caller bigint NOT NULL, is_taken boolean NOT NULL,
        request bytea NOT NULL, reply bytea);
    CREATE INDEX ON errands (host);

    -- One that every host holds has a generation, and no value once it has been deleted.
    CREATE TABLE records (
        kind text, key text COLLATE "C", value bytea, generation bigint, PRIMARY KEY (kind, key));
    CREATE INDEX ON records (generation) WHERE generation IS NOT NULL;
    CREATE TABLE containers (
        id text COLLATE "C" PRIMARY KEY, incarnation text NOT NULL UNIQUE,
        host bigint REFERENCES hosts ON DELETE SET NULL, record bytea NOT NULL, names bytea,
        labels bytea[] NOT NULL, handlers text[] NOT NULL, is_transient boolean NOT NULL,
        is_attached boolean NOT NULL DEFAULT false, is_blocked boolean NOT NULL DEFAULT false);
    CREATE INDEX ON containers (host);
    CREATE INDEX ON containers (id) WHERE is_transient AND host IS NULL;
    CREATE INDEX ON containers USING gin (labels);
    CREATE INDEX ON containers USING gin (handlers);
    CREATE TABLE approvals (
        id text COLLATE "C" PRIMARY KEY, value bytea NOT NULL,
        container text COLLATE "C" NOT NULL REFERENCES containers ON DELETE CASCADE);
    CREATE INDEX ON approvals (container);

    CREATE TABLE checkpoints (log text PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE entries (
        log text, denials boolean, position bigint, before bigint NOT NULL, count bigint NOT NULL,
        lines bytea NOT NULL, PRIMARY KEY (log, denials, position));
    CREATE TABLE erased (log text PRIMARY KEY, at timestamptz NOT NULL);
    CREATE TABLE audit (
        sequence bigint PRIMARY KEY, clock_ms bigint NOT NULL, bytes bigint NOT NULL, lines bytea NOT NULL);
    CREATE TABLE audit_head (
        sequence bigint NOT NULL, hash text NOT NULL, clock_ms bigint NOT NULL, bytes bigint NOT NULL);
    INSERT INTO audit_head VALUES (0, '', 0, 0);
    CREATE TABLE audit_inbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, lines bytea NOT NULL);
    CREATE TABLE exporter (host bigint REFERENCES hosts ON DELETE SET NULL, sequence bigint);
    INSERT INTO exporter VALUES (NULL, NULL);
    -- These come packed.
    ALTER TABLE entries ALTER lines SET STORAGE EXTERNAL;
    ALTER TABLE audit ALTER lines SET STORAGE EXTERNAL;
    ALTER TABLE audit_inbox ALTER lines SET STORAGE EXTERNAL;

    CREATE TABLE items (
        container text REFERENCES containers (incarnation) ON DELETE CASCADE, handler text, key bytea,
        version bigint NOT NULL, size bigint NOT NULL, written_ms bigint NOT NULL, metadata bytea NOT NULL,
        PRIMARY KEY (container, handler, key));
    CREATE INDEX ON items (container, version);
    CREATE TABLE chunks (
        container text REFERENCES containers (incarnation) ON DELETE CASCADE, version bigint, start bigint,
        bytes bytea NOT NULL, PRIMARY KEY (container, version, start));
    CREATE TABLE usage (
        container text REFERENCES containers (incarnation) ON DELETE CASCADE, handler text,
        keys bigint NOT NULL, bytes bigint NOT NULL, PRIMARY KEY (container, handler));
"#,
    r#"
    ALTER TABLE containers DROP is_blocked, ADD restrictions bytea;
    -- `migrate` encrypts these. The new names keep a server of the older release from using them.
    ALTER TABLE chunks RENAME bytes TO sealed;
    ALTER TABLE items RENAME metadata TO sealed_metadata;
    CREATE TABLE audit_index (
        sequence bigint PRIMARY KEY, first bigint NOT NULL, clock_ms bigint NOT NULL, size bigint NOT NULL, owner text NOT NULL);
    INSERT INTO audit_index SELECT sequence, lag(sequence, 1, 0::bigint) OVER earlier + 1, clock_ms,
        bytes - lag(bytes, 1, bytes) OVER earlier, '' FROM audit WINDOW earlier AS (ORDER BY sequence);
"#,
];

pub(super) const FORMAT: i32 = MIGRATIONS.len() as i32;

/// Unless it is newer than this release's.
pub(super) async fn version(line: &mut Line<'_>) -> Result<usize> {
    let row = line.one("SELECT version FROM format", &[]).await?;
    let version = usize::try_from(row.context("the table `format` is empty")?.get::<_, i32>(0))?;
    check_format(version, MIGRATIONS.len()).map(|()| version)
}

/// Hosts that start together take turns. Returns the key of handlers' values, or nothing if `vault` is the wrong key.
pub(super) async fn migrate(pool: &Pool, vault: &Vault) -> Result<Option<Vault>> {
    let mut line = pool.begin().await?;
    line.script("SELECT pg_advisory_xact_lock(hashtext('outbound schema'))").await?;
    let finding = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'outbound'),
        EXISTS (SELECT FROM pg_tables WHERE schemaname = 'outbound' AND tablename = 'format')";
    let found = line.one(finding, &[]).await?.context("the catalog cannot be read")?;
    // An owner of the schema alone may not even ask for it to be made.
    if !found.get::<_, bool>(0) {
        line.script("CREATE SCHEMA outbound").await?;
    }
    if !found.get::<_, bool>(1) {
        line.script(
            "CREATE TABLE format (version integer NOT NULL); INSERT INTO format VALUES (0)",
        )
        .await?;
    }
    let version = version(&mut line).await?;
    for migration in &MIGRATIONS[version..] {
        line.script(migration).await?;
        line.script("UPDATE format SET version = version + 1").await?;
    }
    if vault
        .unseal(KEY_CHECK, &meta(&mut line, KEY_CHECK, vault.seal(KEY_CHECK, b"")).await?)
        .is_err()
    {
        return line.roll_back().await.map(|()| None);
    }
    let new = vault.seal(VALUES_KEY, Vault::new_key().as_bytes());
    let values_key = vault.unseal_key(VALUES_KEY, &meta(&mut line, VALUES_KEY, new).await?)?;
    if version == 1 {
        super::values::encrypt_all(&mut line, &values_key).await?;
    }
    line.commit().await.map(|()| Some(values_key))
}

/// An entry of `meta`, which is set to `new` if it has no value yet.
async fn meta(line: &mut Line<'_>, key: &str, new: String) -> Result<Vec<u8>> {
    line.query(
        "INSERT INTO records VALUES ('meta', $1, $2, 0) ON CONFLICT DO NOTHING",
        &[&key, &new.as_bytes()],
    )
    .await?;
    let stored =
        line.one("SELECT value FROM records WHERE kind = 'meta' AND key = $1", &[&key]).await?;
    Ok(stored.and_then(|row| row.get(0)).unwrap_or_default())
}
