//! What the name of a Python file tells: whose code it has, and what a thread that runs it is at.

/// Stands for a file, in the frame with which a sample starts while its thread collects garbage.
pub const GARBAGE_COLLECTOR: &str = "<garbage collector>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptOwner<'a> {
    Interpreter,
    /// PyTorch has written it while the job ran, from the user's code.
    Generated,
    /// An installed package, by its name.
    Package(&'a str),
    User,
}

/// What a package or the interpreter does for a script, where users know that by a name of its own.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum ScriptTask {
    DataLoader,
    Compilation,
    Checkpoint,
    GarbageCollection,
}

impl<'a> ScriptOwner<'a> {
    pub fn of(file: &'a str) -> Self {
        let is_standard = |pair: &[&str]| {
            let minor = pair[1].strip_prefix("python3.").map(|minor| minor.trim_end_matches('t'));
            ["lib", "lib64"].contains(&pair[0]) && minor.is_some_and(|minor| minor.parse::<u8>().is_ok())
        };
        let parts: Vec<_> = file.split('/').collect();
        match parts.windows(2).rfind(|pair| ["site-packages", "dist-packages"].contains(&pair[0])) {
            Some(pair) => Self::Package(pair[1]),
            None if file.starts_with("<frozen ") || file == GARBAGE_COLLECTOR => Self::Interpreter,
            None if parts.windows(2).any(is_standard) => Self::Interpreter,
            None if is_generated(&parts) => Self::Generated,
            None => Self::User,
        }
    }
}

fn is_generated(parts: &[&str]) -> bool {
    // What users type or pass to `exec` has such a name too.
    const TYPED: [&str; 5] = ["<string>", "<stdin", "<python-input", "<ipython", "<console>"];
    // Inductor's cache may be anywhere. A file in it is named by a hash, and its directory by two letters of that.
    let is_in_cache = |directory: &str, name: &str| {
        name.strip_suffix(".py").is_some_and(|hash| hash.len() == 52 && hash.get(1..3) == Some(directory))
    };
    match parts {
        [first, ..] if first.starts_with('<') => !TYPED.iter().any(|typed| first.starts_with(typed)),
        [.., directory, name] if is_in_cache(directory, name) => true,
        [.., name] => name.starts_with("fx_generated_"),
        [] => false,
    }
}

impl ScriptTask {
    pub fn of(file: &str) -> Option<Self> {
        const FILES: [(&str, ScriptTask); 7] = [
            ("/torch/utils/data/dataloader.py", ScriptTask::DataLoader),
            ("/torchdata/stateful_dataloader/stateful_dataloader.py", ScriptTask::DataLoader),
            ("/torch/_dynamo/convert_frame.py", ScriptTask::Compilation),
            ("/torch/_inductor/compile_fx.py", ScriptTask::Compilation),
            ("/torch/serialization.py", ScriptTask::Checkpoint),
            ("/torch/distributed/checkpoint/", ScriptTask::Checkpoint),
            (GARBAGE_COLLECTOR, ScriptTask::GarbageCollection),
        ];
        FILES.iter().find(|(part, _)| file.contains(part)).map(|&(_, task)| task)
    }

    /// What a rank was doing, for a sentence.
    pub fn words(self) -> &'static str {
        match self {
            Self::DataLoader => "waiting for its DataLoader",
            Self::Compilation => "compiling with torch.compile",
            Self::Checkpoint => "saving or loading a checkpoint",
            Self::GarbageCollection => "collecting garbage",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_code_is_not_the_users() {
        let cached = format!("/scratch/cache/4z/c4z{}.py", "a".repeat(49));
        for file in ["<eval_with_key>.12", "<eval_with_key>.3 from /job/train.py:9 in forward", &cached] {
            assert_eq!(ScriptOwner::of(file), ScriptOwner::Generated, "{file}");
        }
        for file in ["<string>", "<stdin>", "train.py", "/job/4z/c4z.py", "/job/torch/model.py"] {
            assert_eq!(ScriptOwner::of(file), ScriptOwner::User, "{file}");
        }
    }
}
