//! Tells a GraphQL query from a mutation.
//!
//! Reads hostile input. Whatever a server might read in another way than we do is no query.

use std::collections::BTreeSet;

use graphql_parser::query::{Definition, OperationDefinition, Selection, parse_query};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::gate::http;

pub const MAX_BODY_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub enum Operation {
    Query,
    /// With the fields that it calls.
    Mutation(BTreeSet<String>),
    Unknown,
}

/// Strict, since servers differ on repeated keys, and other keys may name a stored mutation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sent {
    query: String,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _name: Option<IgnoredAny>,
}

pub fn is_endpoint(head: &Parts) -> bool {
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy().to_ascii_lowercase();
    ["/graphql", "/graphql.json", "/gql"].iter().any(|end| path.trim_end_matches('/').ends_with(end))
}

/// For a request with no body.
pub fn in_url(head: &Parts) -> Operation {
    let pairs = Vec::from_iter(url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()));
    let is_usual = pairs.iter().all(|(name, _)| ["query", "variables", "operationName"].contains(&&**name));
    let documents = pairs.iter().filter(|(name, _)| name == "query").map(|(_, document)| &**document);
    match is_usual && !head.uri.query().is_some_and(|query| query.contains(';')) {
        true => of_documents(documents),
        false => Operation::Unknown,
    }
}

/// `body` is cut at [`MAX_BODY_BYTES`].
pub fn in_body(head: &Parts, body: &[u8]) -> Operation {
    let is_plain =
        body.len() < MAX_BODY_BYTES && head.uri.query().is_none() && !head.headers.contains_key(CONTENT_ENCODING);
    let kind = http::values(&head.headers, CONTENT_TYPE).replace(' ', "");
    let documents = match kind.strip_suffix(";charset=utf-8").unwrap_or(&kind) {
        "application/json" if is_plain => in_json(body),
        "application/graphql" if is_plain => String::from_utf8(body.to_vec()).ok().map(|document| vec![document]),
        _ => None,
    };
    documents.map_or(Operation::Unknown, |all| of_documents(all.iter().map(String::as_str)))
}

fn in_json(body: &[u8]) -> Option<Vec<String>> {
    let all: Vec<Sent> = match body.trim_ascii_start().first()? {
        b'[' => serde_json::from_slice(body).ok()?,
        _ => vec![serde_json::from_slice(body).ok()?],
    };
    // A server that is no GraphQL server at all might take an empty list for an order.
    (!all.is_empty()).then(|| all.into_iter().map(|sent| sent.query).collect())
}

fn of_documents<'a>(documents: impl Iterator<Item = &'a str>) -> Operation {
    let called: Option<Vec<Vec<String>>> = documents.map(mutations).collect();
    match called.map(|all| BTreeSet::from_iter(all.concat())) {
        Some(fields) if fields.is_empty() => Operation::Query,
        Some(fields) => Operation::Mutation(fields),
        None => Operation::Unknown,
    }
}

fn mutations(document: &str) -> Option<Vec<String>> {
    // The parser panics on such a space in a block string.
    if document.contains(r#"""""#) && document.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        return None;
    }
    let (mut fields, mut count) = (Vec::new(), 0);
    for definition in parse_query::<&str>(document).ok()?.definitions {
        match definition {
            Definition::Operation(OperationDefinition::Mutation(mutation)) => {
                count += 1;
                for selection in mutation.selection_set.items {
                    let Selection::Field(field) = selection else { return None };
                    fields.push(field.name.to_owned());
                }
            }
            Definition::Operation(OperationDefinition::Subscription(_)) => return None,
            _ => {}
        }
    }
    // Parsers differ on where a comment or a string ends.
    let words = document.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    (words.filter(|word| *word == "mutation").count() == count).then_some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posted(uri: &str, kind: &str, body: &str) -> Operation {
        in_body(
            &hyper::Request::post(uri).header("content-type", kind).body(()).unwrap().into_parts().0,
            body.as_bytes(),
        )
    }

    #[test]
    fn only_what_every_server_takes_for_a_query_is_one() {
        let json = |body: &str| posted("/graphql", "application/json; charset=utf-8", body);
        assert_eq!(
            json(r#"{"query":"query A($a: Int){b{...C}} fragment C on D{e}","variables":{"a":1}}"#),
            Operation::Query
        );
        let both = Operation::Mutation(["b", "c"].map(str::to_owned).into());
        assert_eq!(json(r#"[{"query":"{a}"},{"query":"query A{a} mutation B{x: b(i:1){id} c}"}]"#), both);
        let deep = format!(r#"{{"query":"{}"}}"#, "{a(b:[".repeat(20_000));
        for body in [
            r#"{"query":"{a}","query":"mutation{b}"}"#,
            r#"{"query":"{a}","Query":"mutation{b}"}"#,
            r#"{"query":"{a}","extensions":{"persistedQuery":{}}}"#,
            r#"{"query":"{a} #\u2028 mutation{b}"}"#,
            r#"{"query":"mutation{...F} fragment F on M{b}"}"#,
            r#"{"query":"subscription{a}"}"#,
            r#"{"query":"{a"}"#,
            r#"{"query":"{a(b:\"\"\"\n x\n\u3000y\"\"\")}"}"#,
            "[]",
            &deep,
        ] {
            assert_eq!(json(body), Operation::Unknown, "{body:.80}");
        }
        let query = r#"{"query":"{a}"}"#;
        assert_eq!(posted("/graphql?query=mutation{b}", "application/json", query), Operation::Unknown);
        assert_eq!(posted("/graphql", "application/x-www-form-urlencoded", query), Operation::Unknown);
    }
}
