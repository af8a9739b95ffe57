//! The examples in `docs/`, so that tests run them as they stand there.

use std::{fs, path::Path};

use super::repository;

/// A page's code blocks in `language`.
pub fn examples(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

/// Writes the first of them to `file`.
pub fn write_example(page: &str, language: &str, file: &Path) {
    fs::write(file, &examples(page, language)[0]).unwrap();
}
