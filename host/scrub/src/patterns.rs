//! The byte patterns to search for: a secret's value in each common encoding.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem::Finder;

/// A shorter pattern would match by chance, and masking it would corrupt downloads.
const MIN_LENGTH: usize = 5;
/// The same limit for a value inside longer base64 text, as in Basic credentials.
const MIN_BASE64_LENGTH: usize = 8;
/// The most bytes of a value's secret part that may be forwarded before the following bytes are
/// known. For a short value the limit is a quarter of its length. See [`Pattern::may_release`].
const MAX_RELEASED: usize = 8;

pub struct SecretPatterns {
    /// The length of the value.
    pub(crate) length: usize,
    forms: Vec<Pattern>,
    /// The value in lower case, for header names, whose original case is not known here.
    lowercase: Option<Finder<'static>>,
}

pub(crate) struct Pattern {
    finder: Finder<'static>,
    releasable: usize,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// The value itself, or escaped.
    Text,
    /// The characters that depend only on the value, when it starts `offset` bytes into a group of
    /// three.
    Base64 { offset: usize },
    /// Text that contains one of the other forms.
    Surrounding,
}

/// The characters, besides letters and digits, that common URL encoders leave unescaped.
const URL_SAFE: [&str; 6] = ["-._~", "-._~/:=+@", "-._~/", "-._~!*'()", "-._*", "-._"];
/// The characters that common JSON encoders write as `\u` escapes, besides the required ones.
const JSON_UNSAFE: [&str; 4] = ["", "<>&", "<>&='", "<>&+'`"];

/// The characters that common HTML encoders write as entities, besides `&`, `<` and `>`.
const HTML_ENTITIES: [&[(char, &str)]; 6] = [
    &[],
    &[('"', "&quot;"), ('\'', "&#39;")],
    &[('"', "&quot;"), ('\'', "&#x27;")],
    &[('"', "&#34;"), ('\'', "&#39;")],
    &[('"', "&#34;"), ('\'', "&#39;"), ('+', "&#43;")],
    &[('"', "&quot;"), ('\'', "&#39;"), ('/', "&#x2F;"), ('=', "&#x3D;"), ('`', "&#x60;")],
];

impl SecretPatterns {
    /// The first `public` bytes of `value` are a prefix that only identifies the kind of secret.
    pub fn new(value: &str, public: usize) -> Self {
        let mut forms = vec![value.to_owned()];
        if !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            forms.extend(escaped(value));
        }
        forms.retain(|form| form.len() >= MIN_LENGTH);
        let cores = in_base64(value).filter(|(core, _)| core.len() >= MIN_BASE64_LENGTH);
        let mut forms: Vec<_> =
            forms.into_iter().map(|text| (text, Form::Text)).chain(cores).collect();
        forms.sort_unstable();
        forms.dedup();
        let releasable = public + MAX_RELEASED.min((value.len() - public) / 4);
        Self {
            length: value.len(),
            forms: forms
                .iter()
                .map(|(text, form)| Pattern::new(text.as_bytes(), releasable, *form))
                .collect(),
            lowercase: (value.len() >= MIN_LENGTH)
                .then(|| Finder::new(&value.to_ascii_lowercase()).into_owned()),
        }
    }

    /// Matches only these exact bytes, which contain a secret that is also searched for by itself.
    pub fn exact(bytes: &[u8]) -> Self {
        let pattern = Pattern::new(bytes, MAX_RELEASED.min(bytes.len() / 4), Form::Surrounding);
        Self {
            length: bytes.len(),
            forms: (bytes.len() >= MIN_LENGTH).then_some(pattern).into_iter().collect(),
            lowercase: None,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Pattern> {
        self.forms.iter()
    }

    /// Whether the value has this length, escaped or not.
    pub(crate) fn always_has_length(&self, length: usize) -> bool {
        self.iter()
            .all(|pattern| pattern.form != Form::Text || pattern.finder.needle().len() == length)
    }

    /// A short value may be an ordinary word, such as `token`, so it must match the entire header
    /// name.
    pub(crate) fn is_in_name(&self, name: &str) -> bool {
        self.lowercase.as_ref().is_some_and(|finder| match finder.needle() {
            short if short.len() < MAX_RELEASED => short == name.as_bytes(),
            _ => finder.find(name.as_bytes()).is_some(),
        })
    }
}

impl Pattern {
    fn new(bytes: &[u8], releasable: usize, form: Form) -> Self {
        Self { finder: Finder::new(bytes).into_owned(), releasable, form }
    }

    /// Finds all matches, including overlapping ones.
    pub(crate) fn find_in<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let next = |from: usize| {
            let rest = Some(&text[from..]).filter(|rest| rest.len() >= self.finder.needle().len());
            Some(from + self.finder.find(rest?)?)
        };
        std::iter::successors(next(0), move |&at| next(at + 1))
            .map(|at| at..at + self.finder.needle().len())
    }

    /// The length of the longest suffix of `text` that is an incomplete match of this pattern.
    pub(crate) fn partial_match_len(&self, text: &[u8]) -> usize {
        let pattern = self.finder.needle();
        let end = &text[text.len().saturating_sub(pattern.len() - 1)..];
        let start =
            memchr::memchr_iter(pattern[0], end).find(|&at| pattern.starts_with(&end[at..]));
        start.map_or(0, |at| end.len() - at)
    }

    /// Whether a partial match of this length may be forwarded when the stream pauses. A short one
    /// is probably chance and reveals little, and holding it back could stall both sides
    /// permanently.
    pub(crate) fn may_release(&self, partial: usize) -> bool {
        partial <= self.releasable
    }
}

/// The value as it is escaped in URLs, JSON and HTML.
fn escaped(value: &str) -> Vec<String> {
    let escape_with = |escape: &dyn Fn(char) -> Option<String>| {
        value.chars().map(|c| escape(c).unwrap_or_else(|| c.into())).collect::<String>()
    };
    let mut forms = Vec::new();
    for is_upper in [true, false] {
        let hex = |number: u16, width: usize| match is_upper {
            true => format!("{number:0width$X}"),
            false => format!("{number:0width$x}"),
        };
        for safe in URL_SAFE {
            let percent = |c: char| {
                let bytes = c.to_string().into_bytes().into_iter();
                (!c.is_ascii_alphanumeric() && !safe.contains(c))
                    .then(|| bytes.map(|byte| format!("%{}", hex(byte.into(), 2))).collect())
            };
            let form = escape_with(&percent);
            // A redirect to a login page contains the original URL, escaped a second time.
            let again = form.replace('%', "%25");
            forms.extend(
                [form.replace("%20", "+"), form]
                    .into_iter()
                    .chain(Some(again).filter(|_| safe == URL_SAFE[0])),
            );
        }
        for unsafe_ in JSON_UNSAFE {
            for is_ascii_only in [true, false] {
                let json = |c: char| match c {
                    '"' | '\\' => Some(format!("\\{c}")),
                    '\n' | '\r' | '\t' => Some(c.escape_default().to_string()),
                    _ if c < ' ' || unsafe_.contains(c) || is_ascii_only && !c.is_ascii() => {
                        let units = c.encode_utf16(&mut [0; 2]).to_vec().into_iter();
                        Some(units.map(|unit| format!("\\u{}", hex(unit, 4))).collect())
                    }
                    _ => None,
                };
                let form = escape_with(&json);
                forms.extend([form.replace('/', "\\/"), form]);
            }
        }
    }
    for quotes_and_more in HTML_ENTITIES {
        forms.push(escape_with(&|c| {
            let mut entities =
                [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;")].iter().chain(quotes_and_more);
            entities.find(|(plain, _)| *plain == c).map(|(_, entity)| (*entity).to_owned())
        }));
    }
    forms
}

/// For each of the three alignments in base64, the characters that depend only on the value.
fn in_base64(value: &str) -> impl Iterator<Item = (String, Form)> {
    (0..3_usize).map(move |before| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..before], value.as_bytes()].concat());
        let (first, end) = ((before * 8).div_ceil(6), (before + value.len()) * 8 / 6);
        (encoded.get(first..end).unwrap_or_default().to_owned(), Form::Base64 { offset: before })
    })
}
