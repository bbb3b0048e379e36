//! Calling the daemon as its owner.

use std::{env, io};

use codexd_proto::Home;
use codexd_proto::api::{Hello, Start};
use codexd_proto::client::{Client, IfAbsent};
use serde_json::Value;

use crate::{Failure, Result};

pub struct Daemon {
    pub home: Home,
    client: Client,
}

impl Daemon {
    pub fn new(if_absent: IfAbsent) -> Result<Self> {
        let home = Home::locate()?;
        let here = env::current_dir().map(|here| here.to_string_lossy().into_owned());
        let hello = Hello { owner: true, roots: here.into_iter().collect(), ..Hello::default() };
        Ok(Self { client: Client::new(home.clone(), hello, if_absent), home })
    }

    pub async fn call(&self, name: &str, arguments: Value) -> Result<Value> {
        let (name, arguments) = (name.to_owned(), arguments.to_string().into_bytes());
        let reply = self.client.call(Start { name, arguments, ..Start::default() }).reply().await?;
        let value = serde_json::from_slice(&reply.json).map_err(io::Error::from)?;
        if reply.failed { Err(Failure::Operation(value)) } else { Ok(value) }
    }
}
