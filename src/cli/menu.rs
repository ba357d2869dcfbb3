//! One question with several things to say yes to.

use super::{output, question};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::text;

const MAX_LABEL_CHARS: usize = 2000;

pub struct Choice<T> {
    pub label: String,
    /// Whether a bare Enter takes it.
    pub is_default: bool,
    pub value: T,
}

/// The indexes that an answer names, unless it makes no sense.
fn parse(answer: &str, defaults: &[usize], count: usize) -> Option<Vec<usize>> {
    match answer.to_lowercase().as_str() {
        "" | "y" | "yes" => Some(defaults.to_vec()),
        "n" | "no" | "none" => Some(Vec::new()),
        "all" => Some((0..count).collect()),
        numbers => {
            let index = |word: &str| word.parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < count);
            numbers.split([' ', ',']).filter(|word| !word.is_empty()).map(index).collect()
        }
    }
}

/// Asks nothing if there is no choice.
pub fn choose<T>(paths: &Paths, heading: &str, choices: Vec<Choice<T>>) -> Result<Vec<T>> {
    if choices.is_empty() {
        return Ok(Vec::new());
    }
    output::message(heading);
    for (choice, number) in choices.iter().zip(1..) {
        output::message(format_args!("  {number}. {}", text::line(&choice.label, MAX_LABEL_CHARS)));
    }
    let defaults: Vec<usize> = (0..choices.len()).filter(|index| choices[*index].is_default).collect();
    let numbers: Vec<String> = defaults.iter().map(|index| (index + 1).to_string()).collect();
    let by_default = if numbers.is_empty() { "none".to_owned() } else { numbers.join(" ") };
    loop {
        let answer =
            question::ask(paths, format_args!("Which of these? Numbers, all or none [{by_default}]"), "--grant ID")?;
        if let Some(chosen) = parse(&answer, &defaults, choices.len()) {
            let all = choices.into_iter().enumerate();
            return Ok(all.filter_map(|(index, choice)| chosen.contains(&index).then_some(choice.value)).collect());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_all_or_a_number_takes_more_than_the_defaults() {
        let parse = |answer| super::parse(answer, &[1], 3);
        assert_eq!(
            ["", "Y", "n", "all", "3, 1"].map(|it| parse(it).unwrap()),
            [vec![1], vec![1], vec![], vec![0, 1, 2], vec![2, 0]]
        );
        assert_eq!(["0", "4", "1 x"].map(parse), [None, None, None]);
    }
}
