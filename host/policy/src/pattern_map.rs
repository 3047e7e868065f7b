//! Finds the most specific pattern for a destination without trying them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::host::{Destination, Host, HostKind};
use crate::invalid::{Invalid, Place};
use crate::pattern::{HostMatcher, Pattern};

/// A map keyed by pattern. A lookup costs one hash probe for each label of the name, or for each
/// prefix length in use, regardless of the number of patterns.
#[derive(Clone, Debug)]
pub struct PatternMap<T> {
    entries: Vec<(Pattern, T)>,
    /// Indexes exact names by the name, and globs by the complete labels after their last `*`.
    by_suffix: HashMap<Box<str>, Vec<usize>>,
    by_net: HashMap<IpNet, Vec<usize>>,
    prefix_lengths: BTreeSet<u8>,
    /// `*`, and globs with a `*` in their last label.
    unindexed: Vec<usize>,
}

/// Up to this many patterns, trying each is quicker than hashing.
const SCAN_LIMIT: usize = 8;

impl<T> PatternMap<T> {
    /// Parses the table at `place`, whose keys are patterns. Two spellings of one pattern are an
    /// error.
    pub(crate) fn parse<V>(
        table: &BTreeMap<String, V>,
        place: &Place,
        check: impl Fn(&V, Place) -> Result<T, Invalid>,
    ) -> Result<Self, Invalid> {
        let mut seen = HashMap::new();
        let entries = table.iter().map(|(text, value)| {
            let place = place.key(text);
            let pattern: Pattern = text.parse().map_err(|error| place.invalid(error))?;
            if let Some(duplicate) = seen.insert(pattern.clone(), text) {
                return Err(place.invalid(format!(
                    "this is the same pattern as {duplicate:?}; keep one of them"
                )));
            }
            Ok((pattern, check(value, place)?))
        });
        entries.collect()
    }

    /// The most specific entry that matches.
    pub fn get(&self, destination: &Destination) -> Option<(&Pattern, &T)> {
        self.get_where(destination, |_, _| true)
    }

    /// The most specific entry that matches and that `wanted` accepts.
    pub fn get_where(
        &self,
        destination: &Destination,
        mut wanted: impl FnMut(&Pattern, &T) -> bool,
    ) -> Option<(&Pattern, &T)> {
        let mut best: Option<(&Pattern, &T)> = None;
        self.candidates(destination, |index| {
            let (pattern, value) = &self.entries[index];
            if pattern.matches(destination)
                && best.is_none_or(|(best, _)| pattern.specificity() > best.specificity())
                && wanted(pattern, value)
            {
                best = Some((pattern, value));
            }
        });
        best
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        self.get(destination).is_some()
    }

    /// A port on which a pattern matches `host`. For a pattern without a port, that is 443.
    pub fn port_for(&self, host: &Host) -> Option<u16> {
        let (on, mut found) = (|port| Destination { host: host.clone(), port }, None);
        self.candidates(&on(0), |index| {
            let (pattern, _) = &self.entries[index];
            let port = pattern.port.unwrap_or(443);
            found = found.or_else(|| pattern.matches(&on(port)).then_some(port));
        });
        found
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn patterns(&self) -> Vec<Pattern> {
        self.iter().map(|(pattern, _)| pattern.clone()).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Pattern, &T)> {
        self.entries.iter().map(|(pattern, value)| (pattern, value))
    }

    fn candidates(&self, destination: &Destination, mut visit: impl FnMut(usize)) {
        if self.entries.len() <= SCAN_LIMIT {
            return (0..self.entries.len()).for_each(visit);
        }
        let mut visit_all =
            |found: Option<&Vec<usize>>| found.into_iter().flatten().copied().for_each(&mut visit);
        match destination.host.kind() {
            HostKind::Name(name) => {
                let suffixes =
                    std::iter::successors(Some(&**name), |name| Some(name.split_once('.')?.1));
                suffixes.for_each(|suffix| visit_all(self.by_suffix.get(suffix)));
            }
            HostKind::Ip(ip) => {
                self.networks_of(*ip).for_each(|net| visit_all(self.by_net.get(&net)))
            }
        }
        visit_all(Some(&self.unindexed));
    }

    fn networks_of(&self, ip: IpAddr) -> impl Iterator<Item = IpNet> {
        self.prefix_lengths
            .iter()
            .filter_map(move |&length| Some(IpNet::new(ip, length).ok()?.trunc()))
    }

    pub(crate) fn insert(&mut self, pattern: Pattern, value: T) {
        let bucket = match &pattern.hosts {
            HostMatcher::Any => &mut self.unindexed,
            HostMatcher::Name(name) => self.by_suffix.entry(name.clone()).or_default(),
            HostMatcher::Glob(glob) => {
                match glob.rsplit('*').next().and_then(|tail| tail.split_once('.')) {
                    Some((_, suffix)) => self.by_suffix.entry(suffix.into()).or_default(),
                    None => &mut self.unindexed,
                }
            }
            HostMatcher::Net(net) => {
                self.prefix_lengths.insert(net.prefix_len());
                self.by_net.entry(*net).or_default()
            }
        };
        bucket.push(self.entries.len());
        self.entries.push((pattern, value));
    }
}

impl<T> Default for PatternMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            by_suffix: HashMap::new(),
            by_net: HashMap::new(),
            prefix_lengths: BTreeSet::new(),
            unindexed: Vec::new(),
        }
    }
}

impl<T> FromIterator<(Pattern, T)> for PatternMap<T> {
    fn from_iter<I: IntoIterator<Item = (Pattern, T)>>(entries: I) -> Self {
        let mut map = Self::default();
        entries.into_iter().for_each(|(pattern, value)| map.insert(pattern, value));
        map
    }
}

/// A list of patterns, indexed.
pub type PatternSet = PatternMap<()>;

impl<'a> FromIterator<&'a Pattern> for PatternSet {
    fn from_iter<I: IntoIterator<Item = &'a Pattern>>(patterns: I) -> Self {
        patterns.into_iter().map(|pattern| (pattern.clone(), ())).collect()
    }
}
