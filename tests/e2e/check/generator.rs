//! Makes programs of the cases in `tests/programs/misuse`. Each runs one case with its fault, or its cases' correct twins.

use std::fs;

use crate::harness::repository;

/// For each slot of a form: its correct value, and each fault with its kind and the words of its finding.
const SLOTS: &[(&str, &str, &[[&str; 3]])] = &[
    ("buffer", "out", &[["NULL", INVALID, "null pointer as its buffer"]]),
    ("recv_buffer", "in", &[["NULL", INVALID, "null pointer as its"]]),
    ("count", "2", &[["-2", INVALID, "-2 as a count"]]),
    ("counts", "twos", &[["((int[]){2, -2})", INVALID, "-2 as a count"]]),
    (
        "displacements",
        "apart",
        &[["((int[]){0, 1})", INVALID, "overlap in 4 bytes"], ["NULL", INVALID, "its displacements"]],
    ),
    (
        "type",
        "MPI_INT",
        &[
            ["MPI_DATATYPE_NULL", INVALID, "MPI_DATATYPE_NULL"],
            ["freed_type()", INVALID, "freed datatype"],
            ["uncommitted_type()", INVALID, "not committed"],
        ],
    ),
    ("comm", "WORLD", &[["MPI_COMM_NULL", INVALID, "MPI_COMM_NULL"], ["freed_comm()", INVALID, "freed communicator"]]),
    ("window", "window", &[["MPI_WIN_NULL", INVALID, "MPI_WIN_NULL"]]),
    ("peer", "0", &[["2", "failed_call", "in a group of 2 ranks"], ["-9", "failed_call", "negative rank"]]),
    ("root", "0", &[["2", INVALID, "2 as its root"], ["-1", INVALID, "negative rank as its root"]]),
    ("tag", "5", &[["-7", INVALID, "negative tag"]]),
    ("send_tag", "5", &[["MPI_ANY_TAG", INVALID, "MPI_ANY_TAG"], ["-7", INVALID, "negative tag"]]),
    (
        "op",
        "MPI_SUM",
        &[
            ["MPI_OP_NULL", INVALID, "MPI_OP_NULL"],
            ["freed_op()", INVALID, "freed operation"],
            ["MPI_MAXLOC", INVALID, "MPI_MAXLOC to MPI_INT"],
            ["MPI_REPLACE", INVALID, "only one-sided"],
        ],
    ),
    (
        "access_op",
        "MPI_REPLACE",
        &[
            ["(MPI_Op_create(add, 1, &op), op)", INVALID, "not predefined"],
            ["MPI_MINLOC", INVALID, "MPI_MINLOC to MPI_INT"],
        ],
    ),
    ("request", "&request", &[["NULL", "failed_call", "argument 'request'"]]),
    ("color", "0", &[["-5", INVALID, "-5 as its color"]]),
];
const INVALID: &str = "invalid_argument";

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    pub kind: String,
    pub words: String,
    /// A number of ranks, a thread level, `verify`, or `early` or `late` for code outside MPI's lifetime.
    pub option: String,
    body: String,
}

pub fn cases(file: &str) -> Vec<Case> {
    let text = fs::read_to_string(repository().join("tests/programs/misuse").join(file)).unwrap();
    let case = |text: &str| {
        let (head, body) = text.split_once('\n').unwrap();
        let mut fields = head.split(" | ").map(String::from);
        let [name, kind, words, option] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        Case { name, kind, words, option, body: body.trim_end().into() }
    };
    text.split("\n== ").skip(1).map(case).collect()
}

/// Each form with each fault of each of its slots.
pub fn cases_of_forms() -> Vec<Case> {
    let mut all = Vec::new();
    for form in cases("forms.txt") {
        for (slot, right, faults) in SLOTS.iter().filter(|it| form.body.contains(&format!("{{{}}}", it.0))) {
            for (number, [faulty, kind, words]) in faults.iter().enumerate() {
                let body = form.body.replace(&format!("{{{slot}}}"), &format!("W({right}, {faulty})"));
                let body =
                    SLOTS.iter().fold(body, |body, (slot, right, _)| body.replace(&format!("{{{slot}}}"), right));
                let (name, kind, words) =
                    (format!("{}_{slot}_{number}", form.name), kind.to_string(), words.to_string());
                all.push(Case { name, kind, words, body, ..Case::default() });
            }
        }
    }
    all
}

/// With no argument it runs all twins. The cases have one option.
pub fn in_c(cases: &[Case]) -> String {
    let option = &*cases[0].option;
    let level = if option.starts_with(char::is_uppercase) { option } else { "SINGLE" };
    let functions = cases.iter().map(|it| format!("static void {}(void) {{\n{}\n}}\n", it.name, it.body));
    let barrier = if ["early", "late"].contains(&option) { "" } else { ", MPI_Barrier(WORLD)" };
    let calls = cases.iter().map(|it| format!("if (!wrong || !strcmp(argv[1], \"{0}\")) {0}(){barrier};\n", it.name));
    let calls = String::from_iter(calls);
    let [early, middle, late] =
        [option == "early", !barrier.is_empty(), option == "late"].map(|it| if it { &*calls } else { "" });
    format!(
        "#include \"{}\"\n{}int main(int argc, char **argv) {{\nwrong = argc > 1;\n{early}\
         MPI_Init_thread(NULL, NULL, MPI_THREAD_{level}, &flag), MPI_Comm_rank(WORLD, &rank);\n{middle}MPI_Finalize();\n{late}}}\n",
        repository().join("tests/programs/misuse/prelude.h").display(),
        String::from_iter(functions)
    )
}

pub fn in_fortran(cases: &[Case]) -> String {
    let blocks = cases
        .iter()
        .map(|it| format!("if (.not. wrong .or. chosen == '{0}') then ! {0}(\n{1}\nend if\n", it.name, it.body));
    format!(
        "use mpi\ninteger :: rank, error, handle, in(16), out(16) = 0\nlogical :: wrong\ncharacter(40) :: chosen\n\
         call get_command_argument(1, chosen)\nwrong = chosen /= ''\ncall MPI_Init(error)\n\
         call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)\n{}call MPI_Finalize(error)\nend\n",
        String::from_iter(blocks)
    )
}

/// The number of the line that the case marks.
pub fn marked_line(program: &str, case: &Case) -> usize {
    let mut lines = (1..).zip(program.lines()).skip_while(|(_, line)| !line.contains(&format!(" {}(", case.name)));
    lines.find(|(_, line)| line.ends_with("//!") || line.ends_with("!!")).unwrap().0
}
