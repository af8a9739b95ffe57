//! The likely reason why a job recorded nothing.

use std::{ffi::OsString, path::Path, process::ExitStatus};

use commtrace_settings::{
    RankSet,
    command_line::{CommandLine, find_executable},
    parse_layers, variable,
};

use super::{
    directory,
    embedded::Library,
    program::{Program, STATIC_NCCL},
    recording::Settings,
};

pub struct EmptyJob<'a> {
    pub words: &'a [OsString],
    pub settings: &'a Settings,
    pub dir: &'a Path,
    pub library: &'a Library,
    pub status: ExitStatus,
}

impl EmptyJob<'_> {
    /// Causes that are certain come first.
    pub fn likely_reason(&self) -> String {
        if self
            .settings
            .text(variable::LAYERS)
            .is_some_and(|layers| parse_layers(layers).is_ok_and(|layers| layers.is_empty()))
        {
            return "--layers is none".into();
        }
        if let Some(obstacle) = directory::obstacle(self.dir) {
            return obstacle;
        }
        let line = CommandLine::read(self.words);
        let programs = line.programs.iter().filter_map(|&at| {
            let word = &self.words[at];
            Some((word.display(), Program::inspect(&find_executable(word)?).ok()?))
        });
        let binaries: Vec<_> = programs
            .filter_map(
                |(name, program)| if let Program::Binary(binary) = program { Some((name, binary)) } else { None },
            )
            .collect();
        if let Some((name, obstacle)) =
            binaries.iter().find_map(|(name, binary)| Some((name, binary.obstacles.first()?)))
        {
            return format!("{name} {obstacle}");
        }
        if let Some((name, _)) = binaries.iter().find(|(_, binary)| binary.has_static_nccl) {
            return format!("{name} {STATIC_NCCL}");
        }
        if let Some(ranks) = self.settings.text(variable::RANKS)
            && ranks.parse::<RankSet>().is_ok_and(|ranks| !ranks.contains(0))
            && self.status.success()
        {
            return format!("--ranks {ranks} probably matched none of its ranks, which are numbered from 0");
        }
        if !self.status.success() {
            return "it probably failed before its first communication call".into();
        }
        let is_pytorch = |word: &OsString| {
            let name = Path::new(word).file_name().unwrap_or_default();
            ["torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"]
                .iter()
                .any(|it| name == *it)
        };
        if self.words.iter().any(is_pytorch) {
            return "its script made no process group of PyTorch, or --layers leaves out torch. A backend that is used directly, such as gloo without torch.distributed, is not traced".into();
        }
        let not_forwarded = match &self.library.cache_refused {
            Some(_) => format!(
                "its nodes do not see {} (set XDG_CACHE_HOME to a shared directory)",
                self.library.path.display()
            ),
            None => {
                "LD_PRELOAD was not forwarded to its ranks, or a script replaced it (put `commtrace exec -o DIR --` before the program)".into()
            }
        };
        let unseen = "its nodes do not share the directory";
        match binaries.first() {
            Some((name, _)) if binaries.iter().all(|(_, binary)| !binary.is_linked_to_runtime()) => {
                format!(
                    "{name} is not linked to MPI, UCX, NCCL or the like, so it probably made no call to them; if it loads or starts something that does, {not_forwarded}"
                )
            }
            Some(_) => format!("it made no call to a layer that is traced, or {unseen}, or {not_forwarded}"),
            None => format!(
                "it made no call to a layer that is traced, or its program is statically linked (`commtrace doctor PROGRAM` tells), or {unseen}, or {not_forwarded}"
            ),
        }
    }
}
