//! Replies as plain JSON, for the commands that do not decode them yet.

use std::io;

use codexd_proto::api;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::reply::Reply;
use crate::untyped::text;
use crate::{Daemon, Failure, Result, print};

impl Daemon {
    pub async fn call_json(&self, name: &str, arguments: Value) -> Result<Value> {
        Ok(self.call::<IgnoredAny>(name, arguments).await?.json)
    }

    pub async fn status_json(&self) -> Result<Value> {
        self.unless_frozen(self.call_json("codexd.status", json!({}))).await
    }

    pub async fn job_json(&self, prefix: &str) -> Result<String> {
        self.complete_json("job", prefix).await
    }

    pub async fn complete_json(&self, kind: &str, prefix: &str) -> Result<String> {
        Ok(text(&self.lookup_json(kind, prefix).await?["id"]))
    }

    pub async fn lookup_json(&self, kind: &str, prefix: &str) -> Result<Value> {
        if prefix.is_empty() {
            return Err(Failure::Usage("the id is empty".to_owned()));
        }
        self.call_json("codexd.complete", json!({"kind": kind, "prefix": prefix})).await
    }
}

pub fn read(message: &api::Reply) -> Result<Value> {
    Ok(Reply::<IgnoredAny>::read(message)?.json)
}

pub fn reply(
    reply: &Value,
    as_json: bool,
    show: impl FnOnce(&Value) -> io::Result<()>,
) -> Result<()> {
    Ok(if as_json { print::json(reply) } else { show(reply) }?)
}

pub fn age(moment: &Value) -> String {
    moment.as_str().and_then(|moment| moment.parse().ok()).map_or("-".to_owned(), print::age)
}

pub fn job_table(jobs: &[Value]) -> io::Result<()> {
    let jobs: Vec<_> = serde_json::from_value(jobs.into())?;
    crate::jobs::table(&jobs)
}
