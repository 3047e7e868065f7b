//! The spellings in which a value can come back.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem::Finder;

/// Anything shorter would turn up by chance, and spoil downloads.
const SHORTEST: usize = 5;
/// Of a value that follows other bytes into base64, as in Basic credentials.
const SHORTEST_IN_BASE64: usize = 8;
/// The most of a value's secret part that is let through before its rest is known: see
/// [`Needle::may_release`]. For a short value it is a quarter.
const HARMLESS: usize = 8;

/// One value, in each of its spellings.
pub struct Needles {
    spellings: Vec<Needle>,
    /// As it would be in a header's name, whose case is not known here.
    folded: Option<Finder<'static>>,
}

pub(crate) struct Needle {
    finder: Finder<'static>,
    harmless: usize,
}

/// What the common encoders leave as it is, besides letters and digits, in URLs.
const URL_SAFE: [&str; 5] = ["-._~", "-._~/", "-._~!*'()", "-._*", "-._"];
/// What they write as `\u` escapes in JSON, besides what they must.
const JSON_UNSAFE: [&str; 4] = ["", "<>&", "<>&='", "<>&+'`"];

/// What they write as entities in HTML, besides `&`, `<` and `>`.
const HTML_ENTITIES: [&[(char, &str)]; 6] = [
    &[],
    &[('"', "&quot;"), ('\'', "&#39;")],
    &[('"', "&quot;"), ('\'', "&#x27;")],
    &[('"', "&#34;"), ('\'', "&#39;")],
    &[('"', "&#34;"), ('\'', "&#39;"), ('+', "&#43;")],
    &[('"', "&quot;"), ('\'', "&#39;"), ('/', "&#x2F;"), ('=', "&#x3D;"), ('`', "&#x60;")],
];

impl Needles {
    /// The first `public` bytes of `value` say only what kind it is.
    pub fn of(value: &str, public: usize) -> Self {
        let mut spellings = vec![value.to_owned()];
        if !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            spellings.extend(escaped(value));
        }
        spellings.retain(|spelling| spelling.len() >= SHORTEST);
        spellings.extend(in_base64(value).filter(|core| core.len() >= SHORTEST_IN_BASE64));
        spellings.sort_unstable();
        spellings.dedup();
        let harmless = public + HARMLESS.min((value.len() - public) / 4);
        Self {
            spellings: spellings
                .iter()
                .map(|text| Needle::new(text.as_bytes(), harmless))
                .collect(),
            folded: (value.len() >= SHORTEST)
                .then(|| Finder::new(&value.to_ascii_lowercase()).into_owned()),
        }
    }

    /// Bytes that are looked for only as they are.
    pub fn exactly(bytes: &[u8]) -> Self {
        let needle = Needle::new(bytes, HARMLESS.min(bytes.len() / 4));
        Self {
            spellings: (bytes.len() >= SHORTEST).then_some(needle).into_iter().collect(),
            folded: None,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Needle> {
        self.spellings.iter()
    }

    /// A short value may well be a word, such as `token`, so then it must be all of the name.
    pub(crate) fn is_in_name(&self, name: &str) -> bool {
        self.folded.as_ref().is_some_and(|finder| match finder.needle() {
            short if short.len() < HARMLESS => short == name.as_bytes(),
            _ => finder.find(name.as_bytes()).is_some(),
        })
    }
}

impl Needle {
    fn new(bytes: &[u8], harmless: usize) -> Self {
        Self { finder: Finder::new(bytes).into_owned(), harmless }
    }

    /// Those that overlap too.
    pub fn find_in<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let next = |from: usize| {
            let rest = Some(&text[from..]).filter(|rest| rest.len() >= self.finder.needle().len());
            Some(from + self.finder.find(rest?)?)
        };
        std::iter::successors(next(0), move |&at| next(at + 1))
            .map(|at| at..at + self.finder.needle().len())
    }

    /// How many of the last bytes of `text` are the start of this, but not all of it.
    pub fn begun_in(&self, text: &[u8]) -> usize {
        let needle = self.finder.needle();
        let end = &text[text.len().saturating_sub(needle.len() - 1)..];
        let start = memchr::memchr_iter(needle[0], end).find(|&at| needle.starts_with(&end[at..]));
        start.map_or(0, |at| end.len() - at)
    }

    /// Whether a start of this length is likely enough to be chance, and tells little enough, to be
    /// passed on when the stream pauses. Held back, it could stall both sides for good.
    pub fn may_release(&self, begun: usize) -> bool {
        begun <= self.harmless
    }
}

/// As URLs, JSON and HTML spell it.
fn escaped(value: &str) -> Vec<String> {
    let spell = |escape: &dyn Fn(char) -> Option<String>| {
        value.chars().map(|c| escape(c).unwrap_or_else(|| c.into())).collect::<String>()
    };
    let mut spellings = Vec::new();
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
            let spelling = spell(&percent);
            // A redirect to a login page carries the whole URL, escaped again.
            let again = spelling.replace('%', "%25");
            spellings.extend(
                [spelling.replace("%20", "+"), spelling]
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
                let spelling = spell(&json);
                spellings.extend([spelling.replace('/', "\\/"), spelling]);
            }
        }
    }
    for quotes_and_more in HTML_ENTITIES {
        spellings.push(spell(&|c| {
            let mut entities =
                [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;")].iter().chain(quotes_and_more);
            entities.find(|(plain, _)| *plain == c).map(|(_, entity)| (*entity).to_owned())
        }));
    }
    spellings
}

/// The characters that depend on the value alone, wherever in a group of three bytes it starts.
fn in_base64(value: &str) -> impl Iterator<Item = String> {
    (0..3_usize).map(move |before| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..before], value.as_bytes()].concat());
        let (first, end) = ((before * 8).div_ceil(6), (before + value.len()) * 8 / 6);
        encoded.get(first..end).unwrap_or_default().to_owned()
    })
}
