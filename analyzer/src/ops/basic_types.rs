//! What a predefined datatype holds, and which predefined operations are defined for it.

use commtrace_format::{Datatype, Reduction};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Number {
    Signed,
    Unsigned,
    Float,
    Complex,
    Logical,
    WideCharacter,
}

/// With its size. Names for one and the same representation, such as `MPI_INT` and `MPI_INT32_T`, are not told apart.
pub(crate) type Basic = (Number, u64);

/// The groups of section 6.9.2 of the standard.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    CInteger,
    /// With the types that all languages share, such as `MPI_AINT`.
    FortranInteger,
    Float,
    Logical,
    Complex,
    Byte,
    Pair,
    /// Text and packed data, which no operation is defined for.
    Other,
}

fn group(basic: &Datatype) -> Option<Group> {
    let name = basic.name.strip_prefix("MPI_").or(basic.name.strip_prefix("f90_"))?.to_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    Some(match &*name {
        "BYTE" => Group::Byte,
        "CHAR" | "WCHAR" | "CHARACTER" | "PACKED" => Group::Other,
        "FLOAT_INT" | "DOUBLE_INT" | "LONG_INT" | "SHORT_INT" | "LONG_DOUBLE_INT" => Group::Pair,
        "AINT" | "OFFSET" | "COUNT" => Group::FortranInteger,
        _ if name.starts_with('2') => Group::Pair,
        _ if has(&["COMPLEX"]) => Group::Complex,
        _ if has(&["FLOAT", "DOUBLE", "REAL"]) => Group::Float,
        _ if has(&["BOOL", "LOGICAL"]) => Group::Logical,
        _ if has(&["INTEGER"]) => Group::FortranInteger,
        _ if has(&["INT", "LONG", "SHORT", "SIGNED"]) => Group::CInteger,
        _ => return None,
    })
}

pub(crate) fn is_known(basic: &Datatype) -> bool {
    group(basic).is_some()
}

/// `None` for a type that is not known.
pub(crate) fn is_defined(reduction: Reduction, basic: &Datatype) -> Option<bool> {
    use {Group::*, Reduction::*};
    let groups: &[Group] = match reduction {
        Min | Max => &[CInteger, FortranInteger, Float],
        Sum | Prod => &[CInteger, FortranInteger, Float, Complex],
        Land | Lor | Lxor => &[CInteger, Logical],
        Band | Bor | Bxor => &[CInteger, FortranInteger, Byte],
        Minloc | Maxloc => &[Pair],
        User | Replace | NoOp | Avg => return Some(true),
    };
    Some(groups.contains(&group(basic)?))
}

/// Each with its bytes. `None` for bytes that may stand for anything.
pub(crate) fn contents(basic: &Datatype) -> Option<Vec<(Basic, u64)>> {
    let (name, size) = (&*basic.name, Some(basic.size).filter(|&size| size > 0)?);
    let has = |word| name.contains(word);
    let number = match name.strip_prefix("torch.") {
        Some("uint8") => return None,
        Some(_) if has("complex") => return Some(vec![((Number::Float, size / 2), size)]),
        Some(_) if has("float") => Number::Float,
        Some(_) => Number::Signed,
        None => match group(basic)? {
            Group::Pair if has("COMPLEX") => return None,
            Group::Pair => {
                let number = if has("FLOAT") || has("DOUBLE") || has("REAL") { Number::Float } else { Number::Signed };
                let first = if has("_2") { size / 2 } else { size.checked_sub(4).filter(|&it| it > 0)? };
                let second = if has("_2") { (number, first) } else { (Number::Signed, 4) };
                return Some(vec![((number, first), first), (second, size - first)]);
            }
            _ if has("BYTE") || has("PACKED") => return None,
            _ if has("WCHAR") => Number::WideCharacter,
            _ if has("UNSIGNED") || has("UINT") => Number::Unsigned,
            Group::Float => Number::Float,
            Group::Complex => Number::Complex,
            Group::Logical => Number::Logical,
            _ => Number::Signed,
        },
    };
    Some(vec![((number, size), size)])
}

/// As in `4-byte floats`.
pub(crate) fn name((number, size): Basic) -> String {
    let noun = match number {
        Number::Signed => "integers",
        Number::Unsigned => "unsigned integers",
        Number::Float => "floats",
        Number::Complex => "complex numbers",
        Number::Logical => "logical values",
        Number::WideCharacter => "characters",
    };
    format!("{size}-byte {noun}")
}
