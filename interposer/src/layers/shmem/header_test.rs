//! Checks each routine's roles and element against `shmem.h`, and that no routine which communicates is left out.

use std::collections::BTreeSet;

use super::{
    families::{ATOMIC_1, GET_ONE, Kind, READ, Role},
    wrapper::{MAX_WORDS, Routine},
};
use crate::layers::headers::Check;

const TEMPLATES: &str = r"
template <class R, class... A> R result_of(R (*)(A...));
template <int N, class R, class... A> std::tuple_element_t<N, std::tuple<A...>> parameter_of(R (*)(A...));
template <class R, class... A> constexpr int count_of(R (*)(A...)) { return sizeof...(A); }
template <class T> constexpr bool points_to(size_t size) {
    if constexpr (std::is_void_v<std::remove_pointer_t<T>>) return true;
    else return std::is_pointer_v<T> && sizeof(std::remove_pointer_t<T>) == size;
}";

/// What is left out moves no data and waits for nobody.
const LOCAL: [&str; 15] = [
    "my_pe",
    "n_pes",
    "query_thread",
    "info_get",
    "accessible",
    "shmem_ptr",
    "get_config",
    "translate_pe",
    "team_destroy",
    "get_team",
    "signal_fetch",
    "pcontrol",
    "udcflush",
    "cache",
    "datatype_ignore",
];

fn routines() -> &'static [&'static Routine] {
    unsafe extern "C" {
        static __start_shmem_routines: u8;
        static __stop_shmem_routines: u8;
    }
    let (start, stop) = ((&raw const __start_shmem_routines).cast::<&Routine>(), &raw const __stop_shmem_routines);
    // Safety: the linker gathers the references that `routine!` makes between these two symbols.
    unsafe { std::slice::from_raw_parts(start, (stop.addr() - start.addr()) / size_of::<usize>()) }
}

#[test]
fn routines_agree_with_the_header() {
    let mut check = Check::of(&["shmem.h", "tuple"]);
    let header = check.compile("-E");
    let before_brackets =
        header.split('(').filter_map(|text| text.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
    let mut declared: BTreeSet<_> = before_brackets.collect();
    check.add(TEMPLATES);
    let present: Vec<_> = routines().iter().filter(|routine| declared.remove(routine.symbol.name())).collect();
    assert!(present.len() > 700, "the header has only {} of our routines", present.len());
    // Open MPI 4 declares an untyped broadcast that its library lacks.
    declared.retain(|name| {
        name.starts_with("shmem_") && *name != "shmem_broadcast" && !LOCAL.iter().any(|local| name.contains(local))
    });
    assert_eq!(declared, BTreeSet::new(), "these are not wrapped");

    for &&Routine { ref symbol, kind, ref roles, element, has_context } in present {
        let roles = roles.as_slice();
        let (name, size) = (symbol.name(), element.size);
        let parameter = |position| format!("decltype(parameter_of<{position}>({name}))");
        check.holds(&format!("count_of({name}) <= {MAX_WORDS}"));
        if has_context {
            check.has_type(&parameter(0), "shmem_ctx_t");
        }
        for (position, role) in (usize::from(has_context)..).zip(roles) {
            let real = parameter(position);
            match role {
                Role::Remote | Role::Local if matches!(kind, Kind::Access | Kind::Collective { .. }) => {
                    check.holds(&format!("points_to<{real}>({size})"));
                }
                Role::Remote | Role::Local => check.holds(&format!("std::is_pointer_v<{real}>")),
                Role::RemoteStride | Role::LocalStride => check.has_type(&real, "ptrdiff_t"),
                Role::Signal => check.has_type(&real, "uint64_t *"),
                Role::Count => check.has_type(&real, "size_t"),
                Role::IntCount | Role::Pe | Role::Root | Role::Start | Role::LogStride | Role::SetSize => {
                    check.has_type(&real, "int")
                }
                Role::Team => check.has_type(&real, "shmem_team_t"),
                Role::Value => check.holds(&format!(
                    "sizeof({real}) == {size} && std::is_floating_point_v<{real}> == {}",
                    element.is_floating
                )),
                Role::Other => check.holds(&format!("!std::is_floating_point_v<{real}>")),
            }
        }
        let result = format!("decltype(result_of({name}))");
        let returns_register = element.is_floating
            && [&GET_ONE, &READ, &ATOMIC_1].iter().any(|it| (it.spec.action, it.roles) == (symbol.spec.action, roles));
        check.holds(&format!("std::is_void_v<{result}> || std::is_floating_point_v<{result}> == {returns_register}"));
        match kind {
            Kind::Access => check.equals(&format!("count_of({name})"), roles.len() + usize::from(has_context)),
            Kind::Poll { is_int, .. } => check.has_type(&result, if is_int { "int" } else { "size_t" }),
            _ => {}
        }
    }
    check.run();
}
