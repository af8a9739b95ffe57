//! Works out where a kernel's arguments are, from the name of the class that holds its function.

use crate::link::intercept::{FIRST_AFTER_RESULT, REGISTER_WORDS, STACK_WORDS};

const FUNCTOR: &str = "c10::impl::detail::WrapFunctionIntoRuntimeFunctor_<";
const WORK: &str = "c10::intrusive_ptr<c10d::Work";

/// How a parameter holds its tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tensors {
    /// The word is the address of one.
    One,
    /// Two words: the address of the first, and how many there are.
    Array,
    /// The word is the address of those two.
    ArrayReference,
    /// The word is the address of a vector of vectors.
    Lists,
}

/// Each number is that of a word among the arguments.
#[derive(Debug, Default, PartialEq)]
pub struct Signature {
    /// Those before the group: what it gets and then what it gives, or one for both.
    pub tensors: Vec<(Tensors, usize)>,
    pub group: usize,
    pub reduction: Option<usize>,
    /// Those that follow the group and its reduction at once.
    pub integers: Vec<usize>,
    /// Its result starts with a `Work`. libstdc++ lays a tuple out from its last item.
    pub has_work: bool,
}

/// Splits a list at the commas that are outside all brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let separates = move |character| {
        depth += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    };
    list.split(separates).map(str::trim)
}

fn tensors(parameter: &str) -> Option<Tensors> {
    Some(match parameter {
        "at::Tensor" | "at::Tensor&" | "at::Tensor const&" => Tensors::One,
        "c10::ArrayRef<at::Tensor>" => Tensors::Array,
        "c10::ArrayRef<at::Tensor> const&" => Tensors::ArrayReference,
        _ if parameter.starts_with("std::vector<std::vector<at::Tensor,") => Tensors::Lists,
        _ => return None,
    })
}

/// An object with a destructor is passed by its address.
fn takes_one_word(parameter: &str) -> bool {
    let has_destructor =
        ["std::vector<", "std::optional<c10::Dict<", "std::optional<at::Tensor>", "c10::intrusive_ptr<"];
    parameter.ends_with('&')
        || ["long", "bool"].contains(&parameter)
        || has_destructor.iter().any(|it| parameter.starts_with(it))
}

impl Signature {
    /// Whether the class's function has a process group among its parameters.
    pub fn has_group(class: &str) -> bool {
        class.contains("c10d::ProcessGroup")
    }

    /// `None` unless it is certain how each parameter and the result are passed.
    pub fn parse(class: &str) -> Option<Self> {
        let function = items(class.strip_prefix(FUNCTOR)?).next()?;
        let (result, parameters) = function.strip_suffix(')')?.split_once(" (*)(")?;
        let last_item = result.strip_prefix("std::tuple<").and_then(|list| items(list.strip_suffix('>')?).last());
        let has_work = last_item.unwrap_or(result).starts_with(WORK);
        (has_work || result == "void").then_some(())?;

        let mut signature = Self { has_work, ..Self::default() };
        let (mut next, mut group, mut has_others) = (if has_work { FIRST_AFTER_RESULT } else { 0 }, None, false);
        for parameter in items(parameters) {
            let is_pointer_to = |class| parameter.starts_with(&format!("c10::intrusive_ptr<c10d::{class},"));
            let (word, held) = (next, tensors(parameter));
            next += if held == Some(Tensors::Array) { 2 } else { 1 };
            // A pair that does not fit in the registers goes to the stack, and later words overtake it.
            let is_split = word < REGISTER_WORDS && next > REGISTER_WORDS;
            (!is_split && (held.is_some() || takes_one_word(parameter))).then_some(())?;
            match (group, held) {
                (None, Some(held)) => signature.tensors.push((held, word)),
                (None, None) => group = Some(is_pointer_to("ProcessGroup").then_some(word)?),
                _ if is_pointer_to("ReduceOp") && group == Some(word - 1) => signature.reduction = Some(word),
                _ if parameter == "long" && !has_others => signature.integers.push(word),
                _ => has_others = true,
            }
        }
        (next <= REGISTER_WORDS + STACK_WORDS).then_some(Self { group: group?, ..signature })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(result: &str, parameters: &str) -> Option<Signature> {
        let pointer =
            |class: &str| format!("c10::intrusive_ptr<c10d::{class}, c10::detail::null_type<c10d::{class}> >");
        let class =
            format!("{FUNCTOR}{result} (*)({parameters}), {result}, c10::guts::typelist::typelist<{parameters}> >");
        let class = class.replace("WORK", &pointer("Work")).replace("GROUP", &(pointer("ProcessGroup") + " const&"));
        Signature::parse(&class.replace("OP", &(pointer("ReduceOp") + " const&")))
    }

    #[test]
    fn the_words_of_a_reduce_are_found() {
        let first = FIRST_AFTER_RESULT;
        let expected = Signature {
            tensors: vec![(Tensors::Array, first)],
            group: first + 2,
            reduction: Some(first + 3),
            integers: vec![first + 4, first + 5],
            has_work: true,
        };
        let parameters = "c10::ArrayRef<at::Tensor>, GROUP, OP, long, long, bool, long";
        assert_eq!(parse("std::tuple<at::Tensor, WORK >", parameters), Some(expected));
    }

    #[test]
    fn what_may_be_passed_otherwise_is_refused() {
        assert!(parse("WORK", "at::Tensor, GROUP, long").is_some());
        for (result, parameters) in [
            ("WORK", "at::Tensor, GROUP, double"),
            ("WORK", "at::Tensor, GROUP, c10d::Options"),
            ("WORK", "long, at::Tensor, GROUP"),
            ("std::tuple<WORK, at::Tensor>", "at::Tensor, GROUP"),
            ("WORK", &format!("at::Tensor, GROUP{}", ", long".repeat(20))),
        ] {
            assert_eq!(parse(result, parameters), None, "{result} ({parameters})");
        }
    }
}
