//! Has handlers vet their params before any request meets them.

use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_policy::{Invalid, Role, Rule};

use super::Registry;

/// Loads and starts the handler of each rule.
pub async fn check_bindings(registry: &Registry, rules: &[Arc<Rule>]) -> Result<(), Invalid> {
    let mut by_handler: BTreeMap<&str, Vec<&Rule>> = BTreeMap::new();
    for rule in rules {
        by_handler.entry(&rule.binding.handler).or_default().push(rule);
    }
    for (name, rules) in by_handler {
        let of_handler = rules[0].place.key("handler");
        let handler = registry.prepare(name).map_err(|error| of_handler.invalid(error))?;
        if let Some(guard) =
            rules.iter().find(|rule| rule.role == Role::Guard && handler.module.is_standard())
        {
            return Err(guard.place.key("handler").invalid(no_guard(name)));
        }
        let params: Vec<&str> = rules.iter().map(|rule| &*rule.params).collect();
        registry.check(&handler.module, &params).await.map_err(|(refused, why)| match refused {
            Some(index) => rules[index]
                .place
                .key("params")
                .invalid(format_args!("{name} refuses these params: {why}")),
            None => of_handler.invalid(format_args!("{name} {why}")),
        })?;
    }
    Ok(())
}

pub fn no_guard(name: &str) -> String {
    format!(
        "{name} is a wasi:http component, which cannot pass a request on as it is, and so cannot be a guard; bind it as a handler"
    )
}
