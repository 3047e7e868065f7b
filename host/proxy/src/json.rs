//! Rewrites JSON without parsing its numbers, which `serde_json::Value` would round.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const MAX_DEPTH: usize = 128;

/// Returns `json` with sorted keys and no white space. Each number keeps its digits. Each key, string and number goes
/// through `edit`, and a number that `edit` changes becomes a string.
pub fn canonical(json: &RawValue, edit: impl Fn(&str) -> String) -> Result<String, &'static str> {
    Reader { rest: json.get(), edit }.value(0)
}

/// Relies on a `RawValue` being well formed.
struct Reader<'a, F> {
    rest: &'a str,
    edit: F,
}

impl<F: Fn(&str) -> String> Reader<'_, F> {
    fn value(&mut self, depth: usize) -> Result<String, &'static str> {
        let mut items = String::new();
        if depth == MAX_DEPTH {
            Err("it is nested too deeply")
        } else if self.take('{') {
            let mut members = BTreeMap::new();
            while !self.take('}') {
                if members.insert(self.string()?, self.value(depth + 1)?).is_some() {
                    return Err("a key is repeated");
                }
            }
            for (key, value) in members {
                items.extend([&*quoted(&(self.edit)(&key)), ":", &value, ","]);
            }
            Ok(format!("{{{}}}", items.trim_end_matches(',')))
        } else if self.take('[') {
            while !self.take(']') {
                items.extend([&*self.value(depth + 1)?, ","]);
            }
            Ok(format!("[{}]", items.trim_end_matches(',')))
        } else if self.rest.starts_with('"') {
            let text = self.string()?;
            Ok(quoted(&(self.edit)(&text)))
        } else {
            let end = self.rest.find(|c| is_separator(c) || c == ']' || c == '}');
            let (literal, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            self.rest = rest;
            let edited = (!literal.starts_with(char::is_alphabetic)).then(|| (self.edit)(literal));
            Ok(match edited {
                Some(text) if text != literal => quoted(&text),
                _ => literal.to_owned(),
            })
        }
    }

    /// Skips separators, and then `bracket` if that comes next.
    fn take(&mut self, bracket: char) -> bool {
        self.rest = self.rest.trim_start_matches(is_separator);
        self.rest.strip_prefix(bracket).map(|rest| self.rest = rest).is_some()
    }

    fn string(&mut self) -> Result<String, &'static str> {
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter();
        let text = strings.next().and_then(Result::ok).ok_or("a string is not valid Unicode")?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(text)
    }
}

fn is_separator(c: char) -> bool {
    c.is_ascii_whitespace() || c == ',' || c == ':'
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> Result<String, &'static str> {
        canonical(serde_json::from_str(text).unwrap(), |text| text.replace("4321", "*"))
    }

    #[test]
    fn numbers_keep_their_digits_and_the_rest_has_one_spelling() {
        let numbers = "[0.9856906946328695,25000000000000000001,-0,1.10,1E400,true,null]";
        assert_eq!(rewritten(numbers).unwrap(), numbers);
        assert_eq!(rewritten(" 1.0 ").unwrap(), "1.0");
        assert_eq!(
            rewritten(r#"{ "b" : [ {}, [] , "\u0061\",]:" ], "4321": 54321 ,"a":"\u0034321"}"#)
                .unwrap(),
            r#"{"*":"5*","a":"*","b":[{},[],"a\",]:"]}"#
        );
    }

    #[test]
    fn ambiguous_json_is_refused() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        for text in [r#"[{"a":1,"\u0061":2}]"#, r#""\ud800""#, &deep] {
            assert!(rewritten(text).is_err(), "{text:.40}");
        }
    }
}
