//! One of the two processes of a ping-pong. Both follow the same plan, so they exchange nothing but its messages.
//!
//! The responder prints its addresses. The driver reads them from stdin, sends its own through UCX, and prints the times.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{advice::THRESHOLDS, ucp::Ucp};

/// Starts each line that is meant for `tune`, among whatever else a launcher prints.
pub const MARK: &str = "commtrace-tune ";
const WARM_UP: u32 = 2;
const MAX_ADDRESS_LENGTH: usize = 1 << 16;

pub type Settings = Vec<(String, String)>;

/// What all contexts have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub environment: Settings,
    /// For `ucp_config_modify`, by which a program sets a transport's options.
    pub modified: Settings,
    /// The above has what the job read from a `ucx.conf`, so the user's files of today must add nothing.
    pub ignores_own_files: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub library: PathBuf,
    pub setup: Setup,
    /// Each is a context of its own, and they take turns.
    pub variants: Vec<Settings>,
    pub cases: Vec<Case>,
    pub rounds: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Case {
    pub variant: usize,
    pub bytes: usize,
    pub flags: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Line {
    /// `has_driver` is false if the launcher started only the responder.
    Ready {
        addresses: Vec<String>,
        host: String,
        has_driver: bool,
    },
    Measured(Measured),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub host: String,
    pub version: String,
    /// By variant.
    pub descriptions: Vec<String>,
    /// One way, by round and case.
    pub nanos: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Role {
    Driver,
    Responder,
    /// Whichever the launcher's variables say.
    Launched,
}

#[derive(clap::Args)]
pub struct Args {
    role: Role,
    /// JSON in hexadecimal, which gets through any launcher's quoting
    plan: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Err(error) = work(args) else { return Ok(ExitCode::SUCCESS) };
    say(&Line::Failed(format!("{error:#}")))?;
    Ok(ExitCode::FAILURE)
}

fn say(line: &Line) -> Result<()> {
    println!("{MARK}{}", serde_json::to_string(line)?);
    Ok(())
}

fn work(Args { role, plan }: Args) -> Result<()> {
    let plan: Plan = serde_json::from_slice(&hex::decode(plan)?)?;
    let (is_driver, has_driver) = match (role, commtrace_settings::launcher_rank(), commtrace_settings::launcher_size())
    {
        (Role::Launched, Some(rank), Some(2)) => (rank == 0, true),
        (Role::Launched, _, Some(size @ 3..)) => {
            bail!("the launcher started {size} processes, and must start one or two")
        }
        _ => (role == Role::Driver, false),
    };
    let Setup { environment, modified, ignores_own_files } = &plan.setup;
    // Safety: the process has only one thread so far.
    unsafe {
        THRESHOLDS.iter().for_each(|name| std::env::remove_var(name));
        environment.iter().for_each(|(name, value)| std::env::set_var(name, value));
        if *ignores_own_files {
            ["HOME", "UCX_CONFIG_DIR"].iter().for_each(|name| std::env::remove_var(name));
        }
    }
    let has_directory = plan.library.components().count() > 1;
    let library = if has_directory { std::path::absolute(&plan.library)? } else { plan.library.clone() };
    if *ignores_own_files && Path::new("ucx.conf").exists() {
        std::env::set_current_dir("/")?;
    }
    let mut ucp = Ucp::load(&library)?;
    let workers = plan
        .variants
        .iter()
        .map(|settings| ucp.new_worker(&[&modified[..], settings].concat()))
        .collect::<Result<Vec<_>>>()?;
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();

    let mut endpoints = Vec::new();
    if is_driver {
        let line = std::io::stdin()
            .lines()
            .next()
            .context("the launcher does not pass its input on to its first process")??;
        for (&worker, address) in workers.iter().zip(line.split(' ')) {
            let endpoint = ucp.connect(worker, &hex::decode(address)?)?;
            ucp.exchange(worker, Some((endpoint, &ucp.address(worker)?, 0)), None)?;
            endpoints.push(endpoint);
        }
    } else {
        let addresses = workers.iter().map(|&worker| ucp.address(worker).map(hex::encode)).collect::<Result<_>>()?;
        say(&Line::Ready { addresses, host: host.clone(), has_driver })?;
        for &worker in &workers {
            let mut address = vec![0; MAX_ADDRESS_LENGTH];
            ucp.exchange(worker, None, Some(&mut address))?;
            endpoints.push(ucp.connect(worker, &address)?);
        }
    }

    let longest = plan.cases.iter().map(|case| case.bytes).max().unwrap_or(0).max(1);
    let (mut out, mut room) = (vec![1u8; longest], vec![2u8; longest]);
    let mut measure = |&Case { variant, bytes, flags }: &Case| {
        let (worker, trips) = (workers[variant], ((1 << 20) / (bytes + (16 << 10))).max(2) as u32);
        let mut start = Instant::now();
        for trip in 0..WARM_UP + trips {
            if trip == WARM_UP {
                start = Instant::now();
            }
            if !is_driver {
                ucp.exchange(worker, None, Some(&mut room[..bytes]))?;
            }
            // What was received goes back, so it is as fresh in the cache as data that a program has just computed.
            std::mem::swap(&mut out, &mut room);
            ucp.exchange(
                worker,
                Some((endpoints[variant], &out[..bytes], flags)),
                is_driver.then_some(&mut room[..bytes]),
            )?;
        }
        anyhow::Ok(start.elapsed().as_nanos() as f64 / f64::from(2 * trips))
    };
    // The first round also makes the connections.
    let mut nanos =
        (0..=plan.rounds).map(|_| plan.cases.iter().map(&mut measure).collect()).collect::<Result<Vec<_>>>()?;
    nanos.remove(0);
    if is_driver {
        let descriptions = endpoints.iter().map(|&endpoint| ucp.describe(endpoint)).collect::<Result<_>>()?;
        say(&Line::Measured(Measured { host, version: ucp.version()?, descriptions, nanos }))?;
    }
    Ok(())
}
