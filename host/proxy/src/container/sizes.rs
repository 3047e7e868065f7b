//! Limits on labels and secrets. Stored settings that already exceed a limit can be changed, but cannot grow.

use outbound_policy::{Invalid, Place};

use super::Settings;
use crate::secrets::SecretSet;

/// A description of the quantity, its limit, and a function that measures it.
type Limit<T> = (&'static str, usize, fn(&T) -> usize);

const LABELS: [Limit<Settings>; 3] = [
    ("labels", 256, |settings| settings.labels.len()),
    ("bytes in a key", 512, |settings| settings.labels.keys().map(String::len).max().unwrap_or(0)),
    ("bytes in a value", 4096, |settings| {
        settings.labels.values().map(String::len).max().unwrap_or(0)
    }),
];

const SECRETS: [Limit<SecretSet>; 2] = [
    ("secrets", 1024, SecretSet::len),
    ("KiB in the hosts and options of a secret", 64, |secrets| {
        let sizes = secrets.values().map(|secret| secret.options_size);
        sizes.max().unwrap_or(0).div_ceil(1024)
    }),
];

impl Settings {
    pub fn check_growth(&self, old: &Self) -> Result<(), Invalid> {
        check("labels", &LABELS, self, old)?;
        check_secrets_growth(&self.secrets, &old.secrets)
    }
}

pub fn check_secrets_growth(new: &SecretSet, old: &SecretSet) -> Result<(), Invalid> {
    check("secrets", &SECRETS, new, old)
}

fn check<T>(place: &str, limits: &[Limit<T>], new: &T, old: &T) -> Result<(), Invalid> {
    limits.iter().try_for_each(|&(what, limit, count)| match count(new) {
        found if found > limit && found > count(old) => Err(Place::at(place)
            .invalid(format_args!("there would be {found} {what}, over the limit of {limit}"))),
        _ => Ok(()),
    })
}
