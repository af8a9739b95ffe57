//! A progress bar on stderr, shown only on a terminal and only for work that takes a while.

use std::time::Duration;

use commtrace_analyzer::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const QUIET_START: Duration = Duration::from_millis(200);

pub fn with_bar<T>(task: &'static str, work: impl FnOnce(Progress) -> T) -> T {
    let style = ProgressStyle::with_template("{msg} {bar:40} {percent:>3}%").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_message(task);
    let result = work(&|done, total| {
        if bar.elapsed() > QUIET_START {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
    });
    bar.finish_and_clear();
    result
}
