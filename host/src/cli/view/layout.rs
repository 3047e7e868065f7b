//! The root directory of the default view: the system, the project, a home and little else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

use super::route::Route;
use super::store::Store;
use crate::cli::variables;
use crate::sandbox::{Item, Root, sockets};

const SYSTEM: &str = "/bin /etc /gnu /lib /lib32 /lib64 /libx32 /nix /opt /sbin /snap /sys /usr /var/cache /var/db \
    /var/lib /var/opt /etc/hosts /etc/resolv.conf /run/current-system /run/opengl-driver";
const DEVICES: &str = "full null random tty urandom zero dri dxg kfd kvm";
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/var/run", "../run"),
];
const TEMPORARY: [&str; 3] = ["/dev/shm", "/tmp", "/var/tmp"];
/// Tools write where these say. Outside the home, each place gets a private directory as the home does.
const OF_THE_HOME: &str = "CARGO_HOME GOCACHE GOMODCACHE GOPATH GRADLE_USER_HOME PIP_CACHE_DIR UV_CACHE_DIR XDG_CACHE_HOME \
    XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME npm_config_cache";
/// The first user that is a person.
const FIRST_USER: u32 = 1000;

#[derive(Default)]
pub struct Layout(BTreeMap<PathBuf, Item>);

impl Layout {
    pub fn of_system() -> Self {
        let mut layout = Self::default();
        for path in SYSTEM
            .split_whitespace()
            .chain(sockets::HARMLESS)
            .filter(|path| Path::new(path).exists())
        {
            layout.add(&Route::to(path), Item::ReadOnly);
        }
        layout
    }

    /// The machine's files that it has so far.
    pub fn given(&self) -> Vec<PathBuf> {
        self.0.iter().filter(|(_, item)| is_machines(item)).map(|(path, _)| path.clone()).collect()
    }

    pub fn add_devices_and_temporary(&mut self) {
        let gpus = fs::read_dir("/dev").into_iter().flatten().flatten().map(|device| device.path());
        let gpus =
            gpus.filter(|device| device.as_os_str().as_encoded_bytes().starts_with(b"/dev/nvidia"));
        let devices = DEVICES
            .split(' ')
            .map(|name| Path::new("/dev").join(name))
            .filter(|device| device.exists());
        // A device is written through a read-only mount, which keeps its mode and its owner.
        self.0.extend(devices.chain(gpus).map(|device| (device, Item::ReadOnly)));
        self.0.extend(DEVICE_LINKS.map(|(link, target)| (link.into(), Item::Link(target.into()))));
        self.0.insert("/dev/pts".into(), Item::Terminals);
        let standard = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        if let Some(terminal) =
            standard.into_iter().find_map(|file| nix::unistd::ttyname(file).ok())
        {
            self.0.insert("/dev/console".into(), Item::Console(terminal.into()));
        }
        self.0.extend(TEMPORARY.map(|path| (path.into(), Item::Temporary(0o1777))));
        self.0.insert("/run".into(), Item::Directory);
    }

    /// Call it when all that is writable has been added. Returns the private directories.
    pub fn add_home(&mut self, home: &Route, store: &Store) -> Result<Vec<PathBuf>> {
        let named = |variable| {
            variables::value(variable)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
                .map(Route::to)
        };
        let mut private = Vec::new();
        for (name, route) in [("home", home.clone())]
            .into_iter()
            .chain(OF_THE_HOME.split_whitespace().filter_map(|name| Some((name, named(name)?))))
        {
            // A home that lies in a directory of `--write` is still replaced.
            let is_provided = name != "home"
                && (route.real.starts_with(&home.real) || self.is_writable(&route.real));
            if !is_provided && self.has_room_for(&route.real) {
                self.add(&route, Item::Private(store.directory(name)?.into()));
                private.push(route.real);
            }
        }
        for (route, mode) in [("TMPDIR", 0o1777), ("XDG_RUNTIME_DIR", 0o700)]
            .into_iter()
            .filter_map(|(name, mode)| Some((named(name)?, mode)))
        {
            if !self.is_writable(&route.real) && self.has_room_for(&route.real) {
                self.add(&route, Item::Temporary(mode));
            }
        }
        Ok(private)
    }

    pub fn add(&mut self, route: &Route, item: Item) {
        self.add_links(route);
        self.0.insert(route.real.clone(), item);
    }

    pub fn add_links(&mut self, route: &Route) {
        for (link, target) in &route.links {
            self.0.entry(link.clone()).or_insert_with(|| Item::Link(target.into()));
        }
    }

    /// Unless the machine's file is there already.
    pub fn add_readable(&mut self, route: &Route) {
        self.add_links(route);
        if !self.shows(&route.real) {
            self.0.insert(route.real.clone(), Item::ReadOnly);
        }
    }

    pub fn replace_by_links(&mut self, directory: &Path) {
        self.0.entry(directory.to_owned()).and_modify(|item| {
            *item = if *item == Item::ReadOnly { Item::Links } else { item.clone() }
        });
    }

    /// For what `outbound` puts there itself.
    pub fn add_own(&mut self, path: &Path, item: Item) {
        self.0.entry(path.to_owned()).or_insert(item);
    }

    /// Whether `path` inside is the machine's file of that path.
    pub fn shows(&self, path: &Path) -> bool {
        self.mount_of(path).is_some_and(is_machines)
    }

    /// Whether it shows `path`, or something below that.
    pub fn shows_part_of(&self, path: &Path) -> bool {
        self.shows(path)
            || self.0.iter().any(|(inside, item)| inside.starts_with(path) && is_machines(item))
    }

    /// Other people's homes that lie among the system's files, and that hold nothing which is given.
    pub fn other_homes(&self) -> Vec<PathBuf> {
        let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let home_of = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
            [_, _, id, _, _, home, _] if id.parse().is_ok_and(|id: u32| id >= FIRST_USER) => {
                Path::new(home).canonicalize().ok()
            }
            _ => None,
        };
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let is_apart =
            |home: &PathBuf| !self.0.keys().chain(&path).any(|given| given.starts_with(home));
        users
            .lines()
            .filter_map(home_of)
            .filter(|home| self.mount_of(home) == Some(&Item::ReadOnly))
            .filter(is_apart)
            .collect()
    }

    /// The mount points that lie where the command could move a directory above them.
    pub fn movable(&self) -> impl Iterator<Item = &Path> {
        let is_movable = |path: &&PathBuf| {
            path.ancestors().skip(1).any(|above| {
                matches!(self.0.get(above), Some(Item::Private(_) | Item::Temporary(_)))
            })
        };
        self.0
            .iter()
            .filter(|(_, item)| is_machines(item))
            .map(|(path, _)| path)
            .filter(is_movable)
            .map(PathBuf::as_path)
    }

    pub fn into_root(self) -> Root {
        // A mount inside another of its kind is the same files again, and renames could not cross it.
        let is_needed = |(path, item): &(&PathBuf, &Item)| {
            !is_machines(item) || path.parent().and_then(|above| self.mount_of(above)) != Some(item)
        };
        Root {
            items: self
                .0
                .iter()
                .filter(is_needed)
                .map(|(path, item)| (path.into(), item.clone()))
                .collect(),
        }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.mount_of(path) == Some(&Item::Writable)
    }

    /// Nothing can be made among the machine's files.
    fn has_room_for(&self, path: &Path) -> bool {
        path.parent().is_some()
            && !path.starts_with("/proc")
            && !self.0.contains_key(path)
            && (path.is_dir() || !self.shows(path))
    }

    fn mount_of(&self, path: &Path) -> Option<&Item> {
        let mut around = path.ancestors().filter_map(|above| self.0.get(above));
        around.find(|item| !matches!(item, Item::Directory | Item::Link(_) | Item::Preamble(_)))
    }
}

fn is_machines(item: &Item) -> bool {
    matches!(item, Item::ReadOnly | Item::Writable)
}
