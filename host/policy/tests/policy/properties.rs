use std::net::{IpAddr, Ipv4Addr};

use outbound_policy::{
    Applies, Binding, Destination, HandlerCatalog, HandlerChoice, Host, HostListVerdict, Overrides,
    PathPattern, Pattern, PatternMap, Policy, PolicySpec, RequestFacts,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Uses few letters and few addresses, so that patterns often match destinations.
fn pattern() -> impl Strategy<Value = Pattern> {
    let label = prop::sample::select(vec!["a", "b", "ab", "*", "a*", "*b", "a*b"]);
    let hosts = prop_oneof![
        3 => vec(label, 1..4).prop_map(|labels| labels.join(".")),
        1 => (0..4u8, 28..=32u8).prop_map(|(last, length)| format!("203.0.113.{last}/{length}")),
        1 => (0..4u8, 124..=128u8).prop_map(|(last, length)| format!("2001:db8::{last}/{length}")),
    ];
    (hosts, prop::sample::select(vec!["", "", ":80", ":443"]))
        .prop_map(|(hosts, port)| (hosts + port).parse().unwrap())
}

fn destination() -> impl Strategy<Value = Destination> {
    let host = prop_oneof![
        3 => vec(prop::sample::select(vec!["a", "b", "ab", "aab"]), 1..5).prop_map(|labels| labels.join(".")),
        1 => (0..8u8).prop_map(|last| format!("203.0.113.{last}")),
        1 => (0..8u8).prop_map(|last| format!("[2001:db8::{last}]")),
    ];
    (host, prop::sample::select(vec![80, 443]))
        .prop_map(|(host, port)| Destination::parse(&host, port).unwrap())
}

fn text_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(prop::sample::select(pieces), 0..9).prop_map(|pieces| pieces.concat())
}

const HOST_PIECES: &[&str] = &[
    "a", "B", "ü", "。", "ß", ".", ".", "*", "-", "xn--", "0", "1", "0x", "255", ":", "::", "[",
    "]", "/", "%", "\0", "ffff",
];
const PATH_PIECES: &[&str] =
    &["/", "/", "/", "pub", "x", ".", "..", "%2e", "%2E", "%2f", "%5c", "\\", ";", "%25"];

fn winner(patterns: &[Pattern], destination: &Destination) -> Option<Pattern> {
    let map: PatternMap<()> = patterns.iter().collect();
    map.get(destination).map(|(pattern, ())| pattern.clone())
}

fn naive_glob_matches(glob: &[u8], name: &[u8]) -> bool {
    match glob {
        [] => name.is_empty(),
        [b'*', rest @ ..] => {
            (0..=name.len()).any(|skipped| naive_glob_matches(rest, &name[skipped..]))
        }
        [first, rest @ ..] => name.first() == Some(first) && naive_glob_matches(rest, &name[1..]),
    }
}

/// The path segments that an origin with these normalization rules would serve.
fn as_served(path: &str, decodes: bool, backslashes: bool, parameters: bool) -> Vec<String> {
    let mut path = path.to_lowercase().replace("%2e", ".");
    if decodes {
        path = path.replace("%2f", "/").replace("%5c", "\\");
    }
    if backslashes {
        path = path.replace('\\', "/");
    }
    let mut served = Vec::new();
    for segment in path.split('/') {
        match if parameters { segment.split(';').next().unwrap() } else { segment } {
            "" | "." => {}
            ".." => drop(served.pop()),
            segment => served.push(segment.to_owned()),
        }
    }
    served
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_canonical_form_is_a_fixed_point(text in text_of(HOST_PIECES)) {
        if let Ok(host) = text.parse::<Host>() {
            prop_assert_eq!(host.to_string().parse(), Ok(host));
        }
        if let Ok(pattern) = text.parse::<Pattern>() {
            prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
    }

    #[test]
    fn a_host_written_as_a_pattern_matches_itself(text in text_of(HOST_PIECES)) {
        if let Ok(host) = text.parse::<Host>() {
            let destination = Destination { host, port: 80 };
            prop_assert!(text.parse::<Pattern>().unwrap().matches(&destination));
        }
    }

    #[test]
    fn every_spelling_of_an_address_is_that_address(bits: u32) {
        let ip = Ipv4Addr::from(bits);
        let [a, b, c, d] = ip.octets();
        for text in [format!("{bits}"), format!("{bits:#x}"), format!("0{a:o}.{b:#x}.{c}.{d}."), format!("[{}]", ip.to_ipv6_mapped())] {
            prop_assert_eq!(text.parse::<Host>().unwrap().ip(), Some(IpAddr::V4(ip)));
        }
    }

    #[test]
    fn glob_matching_agrees_with_a_naive_implementation(pattern in pattern(), destination in destination()) {
        let text = pattern.to_string();
        if !pattern.is_network() && !text.contains(':') && text != "*" {
            let expected = destination.host.name().is_some_and(|name| naive_glob_matches(text.as_bytes(), name.as_bytes()));
            prop_assert_eq!(pattern.matches(&destination), expected);
        }
    }

    #[test]
    fn the_index_agrees_with_pairwise_comparison(patterns in vec(pattern(), 0..40), destination in destination()) {
        let matching = patterns.iter().filter(|pattern| pattern.matches(&destination)).cloned();
        let expected = matching.reduce(|a, b| winner(&[a, b], &destination).unwrap());
        prop_assert_eq!(winner(&patterns, &destination), expected);
    }

    #[test]
    fn the_order_of_patterns_does_not_matter(
        (patterns, shuffled) in vec(pattern(), 0..20).prop_flat_map(|list| (Just(list.clone()), Just(list).prop_shuffle())),
        destination in destination(),
    ) {
        prop_assert_eq!(winner(&patterns, &destination), winner(&shuffled, &destination));
    }

    #[test]
    fn nothing_overrules_the_lists_or_an_exclusive_catch_all(
        allowed in prop::option::of(vec(pattern(), 0..6)),
        denied in vec(pattern(), 0..3),
        rules in vec(pattern(), 0..6),
        enable_internet: bool,
        destination in destination(),
    ) {
        let listed = |list: &Vec<Pattern>| list.iter().any(|pattern| pattern.matches(&destination));
        let passes = !listed(&denied) && allowed.as_ref().is_none_or(listed);
        let spec = PolicySpec { enable_internet, allowed_hosts: allowed, denied_hosts: denied, ..PolicySpec::default() };
        let overrides = Overrides {
            outbound: Some(Binding::to("noHttp")),
            outbound_by_host: rules.iter().map(|pattern| (pattern.to_string(), Binding::to("open"))).collect(), ..Overrides::default()
        };
        let catalog = HandlerCatalog::from([("noHttp".into(), true), ("open".into(), false)]);
        let policy = Policy::new(&spec, &overrides, &catalog).unwrap();
        prop_assert_eq!(policy.listing(&destination) == HostListVerdict::Passes, passes);
        let choice = policy.choose(RequestFacts { destination: &destination, method: "GET", path: "/", action: None });
        prop_assert!(matches!(choice, HandlerChoice::Handler(rule) if rule.binding.handler == "noHttp"));
    }

    #[test]
    fn a_definite_path_match_holds_for_every_kind_of_origin(inside: bool, rest in text_of(PATH_PIECES), normalizations: [bool; 3]) {
        let path = format!("{}{rest}", if inside { "/pub/" } else { "/" });
        let served_inside = as_served(&path, normalizations[0], normalizations[1], normalizations[2]).first().is_some_and(|first| first == "pub");
        match "/pub".parse::<PathPattern>().unwrap().covers(&path) {
            Applies::Yes => prop_assert!(served_inside),
            Applies::No => prop_assert!(!served_inside),
            Applies::Unsure => {}
        }
    }
}
