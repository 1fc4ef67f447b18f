//! The options that name a server.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    options::{given, parse_seconds},
    text_file,
};

/// It has no option, because other users can read a command line.
pub const TOKEN_VARIABLE: &str = "WAVEKILN_REMOTE_TOKEN";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Remote")]
pub struct RemoteOptions {
    /// Execute actions and share results on a Remote Execution API server, `grpc://HOST:PORT` or `grpcs://HOST:PORT`
    #[arg(long, env = "WAVEKILN_REMOTE", value_name = "URL", hide_env_values = true)]
    remote: Option<String>,
    /// Only share results on this server, whatever `--remote` says
    #[arg(long, env = "WAVEKILN_REMOTE_CACHE", value_name = "URL", hide_env_values = true)]
    remote_cache: Option<String>,
    /// Take results from the server's cache, and add none
    #[arg(long, env = "WAVEKILN_REMOTE_READ_ONLY", value_parser = clap::builder::FalseyValueParser::new())]
    remote_read_only: bool,
    /// The server's instance name
    #[arg(long, env = "WAVEKILN_REMOTE_INSTANCE", value_name = "NAME")]
    remote_instance: Option<String>,
    /// Properties that a worker must have, between commas; may be repeated
    #[arg(long, env = "WAVEKILN_REMOTE_PLATFORM", value_name = "NAME=VALUE", value_delimiter = ',')]
    remote_platform: Vec<String>,
    /// The PEM file of a private certificate authority
    #[arg(long, env = "WAVEKILN_REMOTE_CA", value_name = "FILE", hide_env_values = true)]
    remote_ca: Option<String>,
    /// A file that holds a bearer token [default: the token in WAVEKILN_REMOTE_TOKEN]
    #[arg(long, env = "WAVEKILN_REMOTE_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    remote_token_file: Option<String>,
    /// Actions to have on the server at once
    #[arg(long, env = "WAVEKILN_REMOTE_JOBS", value_name = "N", default_value = "64")]
    remote_jobs: NonZeroUsize,
    /// How long to wait for a server that stops answering, before the build goes on without it
    #[arg(long, env = "WAVEKILN_REMOTE_PATIENCE", value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    remote_patience: Duration,
}

impl RemoteOptions {
    pub fn for_engine(&self) -> Result<Option<engine::remote::Options>> {
        let named = |url: &Option<String>| url.clone().filter(|url| !url.is_empty());
        let (url, execution) = match (named(&self.remote_cache), named(&self.remote)) {
            (Some(url), _) => (url, None),
            (None, Some(url)) => (url, Some(self.remote_jobs.get())),
            (None, None) => return Ok(None),
        };
        let token = match given(&self.remote_token_file) {
            Some(path) => {
                let token = text_file::read(&path, 1)?;
                ensure!(!token.trim().is_empty(), "`{}` is empty; put the token in it", path.display());
                Some(token)
            }
            None => std::env::var(TOKEN_VARIABLE).ok(),
        };
        let property = |text: &String| {
            let (name, value) = text
                .split_once('=')
                .with_context(|| format!("write `--remote-platform {text}` as `NAME=VALUE`"))?;
            Ok((name.to_owned(), value.to_owned()))
        };
        Ok(Some(engine::remote::Options {
            url,
            execution,
            read_only: self.remote_read_only,
            instance: self.remote_instance.clone().unwrap_or_default(),
            platform: self
                .remote_platform
                .iter()
                .filter(|it| !it.is_empty())
                .map(property)
                .collect::<Result<_>>()?,
            authority: given(&self.remote_ca),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            patience: self.remote_patience,
        }))
    }
}
