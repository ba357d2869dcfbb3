//! The order in which features are installed, by the rounds of the Dev Container specification.

use std::collections::BTreeMap;

use super::registry::split_version;
use crate::error::{Error, Result};
use crate::text;

#[derive(Debug, Default)]
pub struct Node {
    pub id: String,
    /// Names that the feature has, or had before it was renamed.
    pub names: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub depends_on: Vec<usize>,
    pub installs_after: Vec<String>,
}

/// What `installsAfter` and the user's order know a feature by.
pub fn name_of(id: &str) -> String {
    split_version(id).0.trim_end_matches('/').to_lowercase()
}

/// Indexes into `nodes`. Those in `first` go as early as their dependencies allow.
pub fn sort(nodes: &[&Node], first: &[String]) -> Result<Vec<usize>> {
    let is = |node: &Node, id: &String| node.names.contains(&name_of(id));
    let rank = |&index: &usize| first.iter().position(|id| is(nodes[index], id)).unwrap_or(first.len());
    let (mut waiting, mut order): (Vec<usize>, _) = ((0..nodes.len()).collect(), Vec::new());
    while !waiting.is_empty() {
        let waits_for = |index: usize, other: usize| {
            nodes[index].depends_on.contains(&other)
                || (index != other && nodes[index].installs_after.iter().any(|id| is(nodes[other], id)))
        };
        let mut round = waiting.clone();
        round.retain(|&index| !waiting.iter().any(|&other| waits_for(index, other)));
        let Some(best) = round.iter().map(rank).min() else {
            let ids: Vec<&str> = waiting.iter().map(|&index| nodes[index].id.as_str()).collect();
            let cause = format!("these features wait for each other: {}", text::line(&ids.join(", "), 1024));
            return Err(Error::new(cause).hint("remove one of them, or correct its `dependsOn` or `installsAfter`"));
        };
        round.retain(|index| rank(index) == best);
        round.sort_by_key(|&index| {
            let Node { id, options, .. } = nodes[index];
            (name_of(id), split_version(id).1, options.len(), options)
        });
        waiting.retain(|index| !round.contains(index));
        order.extend(round);
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(id: &str, depends_on: &[usize], after: &[&str]) -> Node {
        let installs_after = after.iter().map(|id| (*id).to_owned()).collect();
        Node {
            id: id.into(),
            names: vec![name_of(id)],
            depends_on: depends_on.into(),
            installs_after,
            ..Node::default()
        }
    }

    #[test]
    fn rounds_follow_dependencies_then_the_users_order_then_names() {
        let nodes =
            [&node("a:1", &[3], &[]), &node("b", &[], &["d", "absent"]), &node("e", &[], &[]), &node("d:2", &[], &[])];
        assert_eq!(sort(&nodes, &[]).unwrap(), [3, 2, 0, 1]);
        assert_eq!(sort(&nodes, &["e".into()]).unwrap(), [2, 3, 0, 1]);
        assert_eq!(sort(&nodes, &["b".into(), "d".into()]).unwrap(), [3, 1, 0, 2]);
        assert!(sort(&[&node("a", &[1], &[]), &node("b", &[], &["a"])], &[]).unwrap_err().cause.contains("a, b"));
    }
}
