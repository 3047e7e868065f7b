//! What every store must do. Each test runs on SQLite and on PostgreSQL.

use std::io::Write as _;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use outbound_wasm::Item;

use super::archive::{Batch, Lane, Row};
use super::postgres::wait;
use super::values::{Change, Owner, Refusal};
use super::{Fence, State, Table, Write, open, open_shared};

const NOBODY: u32 = 65534;
/// The incarnation of the container `box`, which each state has.
const BOX: &str = "0123456789abcdef";

macro_rules! on_both {
    ($($test:ident),*) => {
        mod on_sqlite { $(#[test] fn $test() { super::with_sqlite(super::$test) })* }
        mod on_postgresql { $(#[test] fn $test() { super::with_postgresql(super::$test) })* }
    };
}

on_both!(
    records_are_set_replaced_and_removed,
    results_go_in_the_order_of_their_keys,
    logs_are_read_in_order_and_pruned_by_lane,
    values_keep_to_their_versions_and_bounds,
    values_are_listed_in_the_order_of_their_bytes,
    a_value_is_read_by_chunk_until_it_is_replaced
);

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGQUIT).unwrap();
        self.0.wait().unwrap();
    }
}

fn with_sqlite(test: fn(&State)) {
    let directory = tempfile::tempdir().unwrap();
    with_box(&open(directory.path(), &directory.path().join("key")).unwrap(), test);
}

fn with_postgresql(test: fn(&State)) {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/bin");
    let Ok(initdb) = tools.join("initdb").canonicalize() else {
        assert!(
            std::env::var_os("CI").is_none(),
            "nothing is skipped in CI, but initdb is missing"
        );
        let line = format!("SKIPPED {}: it needs initdb\n", std::thread::current().name().unwrap());
        return std::io::stderr().write_all(line.as_bytes()).unwrap();
    };
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let (home, key) = (directory.path(), directory.path().join("key"));
    let command = |program: &Path| {
        let mut command = Command::new(program);
        if geteuid().is_root() {
            std::os::unix::fs::chown(home, Some(NOBODY), None).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(home).env_clear().stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    assert!(
        command(&initdb)
            .args(["--no-sync", "-A", "trust", "-U", "me", "data"])
            .status()
            .unwrap()
            .success()
    );
    let postgres = initdb.with_file_name("postgres");
    let _server =
        Server(command(&postgres).args(["-D", "data", "-h", "", "-k"]).arg(home).spawn().unwrap());
    open::make_key(&key).unwrap();
    let url = format!("postgres:///postgres?user=me&host={}", home.display());
    let connect = |_| {
        open_shared(&url, &key, Duration::from_secs(600))
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(50)))
            .ok()
    };
    let state = (0..1200).find_map(connect).unwrap();
    wait(state.database.as_ref().unwrap().join("host", "place")).unwrap();
    with_box(&state, test);
}

fn with_box(state: &State, test: fn(&State)) {
    let record = format!(
        r#"{{"incarnation":"{BOX}","createdAt":"2026-01-01T00:00:00Z","version":1,"overrides":{{}},"labels":{{}}}}"#
    );
    commit(state, [Write::new(Table::Containers, "box", Some(record.into())).behind(Fence::New)]);
    test(state);
}

/// And applies it, as a host does.
fn commit(state: &State, writes: impl IntoIterator<Item = Write>) {
    state.store.commit(&writes.into_iter().collect::<Vec<_>>()).unwrap();
    if let Some(database) = &state.database {
        wait(async { database.set_applied(database.generation().await?).await }).unwrap();
    }
}

fn records_are_set_replaced_and_removed(state: &State) {
    for table in [
        Table::Names,
        Table::Secrets,
        Table::Handlers,
        Table::Code,
        Table::Tokens,
        Table::Approvals,
        Table::Jobs,
    ] {
        for value in [Some(&b"\0\xff"[..]), Some(b""), None, Some(b"again")] {
            commit(
                state,
                [Write::new(table, "box", value.map(Into::into))
                    .behind(Fence::Container("box".into()))],
            );
            assert_eq!(
                state.store.get(table, "box").unwrap().as_deref(),
                value,
                "{}",
                table.name()
            );
            let all = Vec::from_iter(value.map(|value| ("box".to_owned(), value.to_vec())));
            assert_eq!(state.store.read(table).unwrap(), all, "{}", table.name());
        }
        assert_eq!(state.store.get(table, "BOX").unwrap(), None);
    }
    commit(
        state,
        [Write::new(Table::Containers, "box", None), Write::new(Table::Names, "box", None)],
    );
    assert_eq!(
        [Table::Containers, Table::Names].map(|table| state.store.read(table).unwrap().len()),
        [0, 0]
    );
}

fn results_go_in_the_order_of_their_keys(state: &State) {
    commit(
        state,
        ["09/z/a", "10/A/a", "10/a/1"]
            .map(|key| Write::new(Table::Results, key, Some("kept".into()))),
    );
    commit(state, [Write::new(Table::Jobs, "0", Some("for good".into()))]);
    assert_eq!(["a", "b"].map(|tenant| state.store.results_size(tenant).unwrap()), [4, 0]);
    state.store.drop_results_before("10/a").unwrap();
    assert_eq!(
        state.store.read(Table::Results).unwrap(),
        [("10/a/1".to_owned(), b"kept".to_vec())]
    );
    assert_eq!(state.store.read(Table::Jobs).unwrap().len(), 1);
}

fn logs_are_read_in_order_and_pruned_by_lane(state: &State) {
    let [entries, denials] = [false, true].map(|denials| Lane { log: BOX, denials });
    let row = |lane, position: u64| Row {
        lane,
        position,
        count: 2,
        lines: format!("{position}\n").into(),
    };
    let read = |lane, after| {
        let rows = state.archive.rows(lane, after).unwrap().into_iter();
        rows.map(|(position, before, lines)| (position, before, String::from_utf8(lines).unwrap()))
            .collect::<Vec<_>>()
    };
    let rows = vec![row(entries, 2), row(denials, 4), row(entries, 6)];
    state
        .archive
        .commit(&Batch {
            serial: 1,
            rows,
            checkpoints: vec![(BOX, b"old".into())],
            ..Batch::default()
        })
        .unwrap();
    assert_eq!(read(entries, 0), [(2, 0, "2\n".into()), (6, 2, "6\n".into())]);
    assert_eq!(read(entries, 2).len(), 1);

    let (rows, checkpoints, pruned) =
        (vec![row(entries, 8)], vec![(BOX, b"new".into())], vec![(entries, 8, 4)]);
    state
        .archive
        .commit(&Batch { serial: 2, rows, checkpoints, pruned, ..Batch::default() })
        .unwrap();
    assert_eq!(read(entries, 0), [(6, 2, "6\n".into()), (8, 4, "8\n".into())]);
    assert_eq!(read(denials, 0), [(4, 0, "4\n".into())]);
    assert_eq!(state.archive.checkpoint(BOX).unwrap().unwrap(), b"new");
    assert_eq!(
        (state.archive.logs().unwrap(), state.archive.checkpoint("other").unwrap()),
        (vec![BOX.to_owned()], None)
    );
}

fn owner(handler: &str) -> Owner {
    Owner { container: BOX.to_owned(), handler: handler.to_owned() }
}

fn item(key: &str, version: u64, size: usize) -> Item {
    Item { key: key.to_owned(), version, size: size as u64, written_ms: 1, metadata: String::new() }
}

fn values_keep_to_their_versions_and_bounds(state: &State) {
    let change = |handler, key, new: Option<(u64, usize)>, if_version| {
        let new = new.map(|(version, size)| (item(key, version, size), vec![0; size]));
        let new = new.as_ref().map(|(item, bytes)| (item, &bytes[..]));
        state
            .values
            .change(&owner(handler), &Change { key, new, if_version, bounds: [10, 15, 3] })
            .unwrap()
    };
    assert_eq!(change("a", "k", Some((1, 4)), Some(0)), Ok(false));
    assert_eq!(change("a", "k", Some((2, 4)), Some(0)), Err(Refusal::Version));
    assert_eq!(change("a", "k", Some((3, 9)), Some(1)), Ok(true));
    assert_eq!(change("a", "l", Some((4, 0)), None), Err(Refusal::Bound(0)));
    assert_eq!(change("b", "k", Some((5, 5)), None), Err(Refusal::Bound(1)));
    assert_eq!(
        [(6, "k"), (7, "l"), (8, "m")].map(|(version, key)| change(
            "b",
            key,
            Some((version, 0)),
            None
        )),
        [Ok(false), Ok(false), Err(Refusal::Bound(2))]
    );
    assert_eq!(state.values.find(&owner("a"), "k").unwrap().unwrap().version, 3);
    assert_eq!(
        [
            change("a", "k", None, Some(1)),
            change("a", "k", None, Some(3)),
            change("a", "k", None, None)
        ],
        [Err(Refusal::Version), Ok(true), Ok(false)]
    );
    assert_eq!(change("b", "m", Some((9, 5)), None), Ok(false));
    assert_eq!([BOX, "other"].map(|of| state.values.usage(of).unwrap()), [(8, 8), (0, 8)]);
}

fn values_are_listed_in_the_order_of_their_bytes(state: &State) {
    let keys = ["A", "a", "a%", "a/1", "a/2", "a_", "b", "é"];
    for (version, key) in (1..).zip(keys.iter().rev()) {
        let change = Change {
            key,
            new: Some((&item(key, version, 0), &[])),
            if_version: None,
            bounds: [100; 3],
        };
        state.values.change(&owner("a"), &change).unwrap().unwrap();
    }
    let scan = |handler, prefix, after, limit| {
        state
            .values
            .scan(&owner(handler), prefix, after, limit)
            .unwrap()
            .into_iter()
            .map(|item| item.key)
            .collect::<Vec<_>>()
    };
    assert_eq!(scan("a", "", "", 100), keys);
    assert_eq!(scan("a", "a%", "", 100), ["a%"]);
    assert_eq!(scan("a", "a", "a%", 2), ["a/1", "a/2"]);
    assert!(scan("b", "", "", 100).is_empty());
}

fn a_value_is_read_by_chunk_until_it_is_replaced(state: &State) {
    let (values, owner) = (&state.values, &owner("a"));
    let set = |version, size, last: &[u8]| {
        let change = Change {
            key: "k",
            new: Some((&item("k", version, size), last)),
            if_version: None,
            bounds: [100; 3],
        };
        values.change(owner, &change).unwrap().unwrap()
    };
    values.stage(owner, 1, 0, b"abc").unwrap();
    values.stage(owner, 2, 0, b"never").unwrap();
    set(1, 5, b"de");
    [1, 2].into_iter().for_each(|version| values.discard(owner, version).unwrap());
    assert_eq!(
        [1, 3].map(|offset| values.read(owner, 1, offset).unwrap().unwrap()),
        [b"bc", b"de"]
    );
    assert_eq!(values.read(owner, 2, 0).unwrap(), None);
    set(3, 1, b"f");
    assert_eq!(
        [1, 3].map(|version| values.read(owner, version, 0).unwrap()),
        [None, Some(b"f".to_vec())]
    );
}
