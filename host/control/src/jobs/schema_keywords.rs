//! Finds misspelled keywords in a JSON Schema. A validator ignores a keyword that it does not know,
//! so the output would pass without the check that the author meant.

use outbound_policy::suggestion;
use serde_json::Value;

/// Keywords whose value is a schema or a list of schemas.
const WITH_SCHEMAS: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema else if items not \
    oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// Keywords whose value maps names to schemas.
const WITH_NAMED_SCHEMAS: &str =
    "$defs definitions dependencies dependentSchemas patternProperties properties";
const ASSERTIONS: &str = "$dynamicRef $recursiveRef $ref const dependentRequired enum exclusiveMaximum exclusiveMinimum \
    format maxContains maxItems maxLength maxProperties maximum minContains minItems minLength minProperties minimum \
    multipleOf pattern required type uniqueItems";
/// These check nothing, so a misspelling of one does no harm.
const ANNOTATIONS: &str = "$anchor $comment $dynamicAnchor $id $recursiveAnchor $schema $vocabulary contentEncoding \
    contentMediaType default deprecated description examples id readOnly title writeOnly";
const FORMATS: &str = "date date-time duration email hostname idn-email idn-hostname ipv4 ipv6 iri iri-reference \
    json-pointer regex relative-json-pointer time uri uri-reference uri-template uuid";

/// `path` is the JSON Pointer of `schema`. Unknown keywords that resemble no check are annotations.
pub fn check_spelling(schema: &Value, path: &str) -> Result<(), String> {
    let has = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let known = || {
        [WITH_SCHEMAS, WITH_NAMED_SCHEMAS, ASSERTIONS, ANNOTATIONS]
            .into_iter()
            .flat_map(|list| list.split(' '))
    };
    for (index, item) in schema.as_array().into_iter().flatten().enumerate() {
        check_spelling(item, &format!("{path}/{index}"))?;
    }
    for (key, value) in schema.as_object().into_iter().flatten() {
        let path = format!("{path}/{key}");
        if has(WITH_SCHEMAS, key) {
            check_spelling(value, &path)?;
        } else if has(WITH_NAMED_SCHEMAS, key) {
            for (name, schema) in value.as_object().into_iter().flatten() {
                check_spelling(schema, &format!("{path}/{name}"))?;
            }
        } else if let Some(format) = value.as_str().filter(|_| key == "format") {
            let fold = |name: &str| name.to_lowercase().replace(['-', '_'], "");
            if let Some(meant) =
                FORMATS.split(' ').find(|name| *name != format && fold(name) == fold(format))
            {
                return Err(format!(
                    "at {path}, `{format}` is not a format, so it would check nothing; did you mean `{meant}`?"
                ));
            }
        } else if !key.starts_with("x-") && !known().any(|keyword| keyword == key) {
            let fix = match suggestion(key, known()).filter(|meant| !has(ANNOTATIONS, meant)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if key.starts_with("min") || key.starts_with("max") => {
                    format!("use `{0}imum`, `{0}Length` or `{0}Items`.", &key[..3])
                }
                None => continue,
            };
            return Err(format!(
                "at {path}, `{key}` is not a keyword, so it would check nothing; {fix} If it is an annotation, name it `x-{key}`"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_misspelled_check_is_refused_at_any_depth() {
        for (schema, place, meant) in [
            (json!({"maxitems": 3}), "/maxitems", "`maxItems`"),
            (json!({"items": {"requried": ["a"]}}), "/items/requried", "`required`"),
            (
                json!({"$defs": {"a": {"anyOf": [{}, {"max_length": 1}]}}}),
                "/$defs/a/anyOf/1/max_length",
                "`maxLength`",
            ),
            (json!({"properties": {"a": {"max": 1}}}), "/properties/a/max", "`maximum`"),
            (json!({"format": "datetime"}), "/format", "`date-time`"),
        ] {
            let why = check_spelling(&schema, "").unwrap_err();
            assert!(why.starts_with(&format!("at {place},")) && why.contains(meant), "{why}");
        }
    }

    #[test]
    fn property_names_data_and_annotations_are_not_keywords() {
        let schema = json!({
            "properties": {"maxitems": {"const": {"maxitems": 1}, "format": "int32"}},
            "default": {"typ": 1}, "example": 1, "x-maxitems": 1, "nullable": true, "discriminator": {},
        });
        assert_eq!(check_spelling(&schema, ""), Ok(()));
    }
}
